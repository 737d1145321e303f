// Holds a mutex that a goroutine with a thread of its own waits for.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

func main() {
	var lock sync.Mutex
	lock.Lock()
	go func() {
		runtime.LockOSThread()
		lock.Lock()
	}()
	fmt.Println("{}")
	time.Sleep(time.Hour)
}
