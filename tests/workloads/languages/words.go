// Sorts and counts words until it is killed, with garbage, growing stacks, channels and the clock.
package main

import (
	"fmt"
	"sort"
	"time"
)

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

//go:noinline
func count(done chan int) {
	counts := map[string]time.Time{}
	var items []string
	for number := 0; number < 500; number++ {
		items = append(items, fmt.Sprint("word ", number*7919%5003))
	}
	sort.Strings(items)
	for _, item := range items {
		counts[item] = time.Now()
	}
	done <- len(counts) + descend(500)
}

func main() {
	done := make(chan int)
	fmt.Println("{}")
	for {
		go count(done)
		<-done
	}
}
