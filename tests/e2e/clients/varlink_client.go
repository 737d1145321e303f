// An independent view of the daemon, through the Varlink project's own Go client and IDL parser.
//
//	varlink_client SOCKET describe     prints each interface's methods and errors
//	varlink_client SOCKET record PID   prints the chunks of a short profile, one a line
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"

	"github.com/varlink/go/varlink"
	"github.com/varlink/go/varlink/idl"
)

type members struct {
	Methods []string `json:"methods"`
	Errors  []string `json:"errors"`
}

func check(err error) {
	if err != nil {
		log.Fatalf("%v (%#v)", err, err)
	}
}

func describe(ctx context.Context, connection *varlink.Connection, output *json.Encoder) {
	var names []string
	check(connection.GetInfo(ctx, nil, nil, nil, nil, &names))

	interfaces := map[string]members{}
	for _, name := range names {
		description, err := connection.GetInterfaceDescription(ctx, name)
		check(err)
		parsed, err := idl.New(description)
		if err != nil {
			log.Fatalf("%s: %v (this parser takes only lowercase interface names)", name, err)
		}

		var found members
		for _, method := range parsed.Methods {
			found.Methods = append(found.Methods, method.Name)
		}
		for _, failure := range parsed.Errors {
			found.Errors = append(found.Errors, failure.Name)
		}
		interfaces[parsed.Name] = found
	}
	check(output.Encode(interfaces))
}

func record(ctx context.Context, connection *varlink.Connection, pid int, output *json.Encoder) {
	parameters := map[string]any{"target": map[string]any{"pids": []int{pid}}, "durationSeconds": 0.5}
	receive, err := connection.Send(ctx, "io.perfmond.profiler.Record", parameters, varlink.More)
	check(err)

	for flags := uint64(varlink.Continues); flags&varlink.Continues != 0; {
		var reply struct {
			Chunk json.RawMessage `json:"chunk"`
		}
		flags, err = receive(ctx, &reply)
		check(err)
		check(output.Encode(reply.Chunk))
	}
}

func main() {
	ctx := context.Background()
	output := json.NewEncoder(os.Stdout)

	connection, err := varlink.NewConnection(ctx, "unix:"+os.Args[1])
	check(err)
	defer connection.Close()

	if os.Args[2] == "describe" {
		describe(ctx, connection, output)
		return
	}
	pid, err := strconv.Atoi(os.Args[3])
	check(err)
	record(ctx, connection, pid, output)
}
