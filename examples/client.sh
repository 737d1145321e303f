#!/bin/sh
# Shows where each thread of a process is, with only socat and jq.
#
# usage: client.sh PID      ($PERFMON_SOCKET names another socket)
set -eu

pid=${1:?usage: client.sh PID}
socket=${PERFMON_SOCKET:-/run/perfmond/perfmond.sock}

# The end of the input ends the call. The reply ends in a NUL.
jq -cn --argjson pid "$pid" '{method: "io.perfmond.profiler.Stacks", parameters: {target: {pids: [$pid]}}}' |
	socat -t 30 - "UNIX-CONNECT:$socket" |
	tr -d '\0' |
	jq -rn 'input |
		if .error then "\(.error): \(.parameters.cause)\n" | halt_error(1) else .parameters.threads[] end |
		[.tid, .name, .state, ([.frames[] | select(.kernel | not).function] | reverse | join(" > "))] | @tsv'
