// Prints the CPU nanoseconds of one Add and Remove on a pprof.Profile, 32 frames deep.
package main

import (
	"fmt"
	"runtime/pprof"
	"syscall"
)

func cpu() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

//go:noinline
func descend(depth int, profile *pprof.Profile) {
	if depth > 0 {
		descend(depth-1, profile)
		return
	}
	const count int64 = 200_000
	var key *int = new(int)
	var began int64 = cpu()
	for range count {
		profile.Add(key, 0)
		profile.Remove(key)
	}
	fmt.Println((cpu() - began) / count)
}

func main() {
	descend(28, pprof.NewProfile("held"))
}
