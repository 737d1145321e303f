// One goroutine spins in C and one blocks there, until the program is killed.
package main

/*
#include <unistd.h>
__attribute__((noinline)) void spin_in_c(void) { for (volatile int i = 0; i < 1000000; i++) continue; }
__attribute__((noinline)) void block_in_c(void) { for (;;) pause(); }
*/
import "C"
import "fmt"

//go:noinline
func block() {
	C.block_in_c()
}

//go:noinline
func spin() {
	C.spin_in_c()
}

func main() {
	go block()
	spin()
	fmt.Println("{}")
	for {
		spin()
	}
}
