// A server whose goroutines compute, or sleep in system calls with their data on their stacks.
package main

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
import "C"

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const sleepers = 32

var data [][]byte
var round uint32
var verdicts = make(chan bool, sleepers)

func isFilled(bytes []byte, value byte) bool {
	for _, found := range bytes {
		if found != value {
			return false
		}
	}
	return true
}

func fill(bytes []byte, value byte) []byte {
	for index := range bytes {
		bytes[index] = value
	}
	return bytes
}

func sleep(value byte) {
	const futexWait = 128
	var own [1024]byte
	fill(own[:], value)
	for seen := uint32(0); ; seen++ {
		verdicts <- isFilled(own[:], value)
		for atomic.LoadUint32(&round) == seen {
			syscall.Syscall6(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(&round)), futexWait, uintptr(seen), 0, 0, 0)
		}
	}
}

func compute() {
	for value := byte(0); ; value++ {
		if !isFilled(fill(make([]byte, 1<<16+int(value)), value), value) {
			panic("wrong data")
		}
		if value%8 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
}

func sleepersAreRight() bool {
	areRight := true
	for count := 0; count < sleepers; count++ {
		areRight = <-verdicts && areRight
	}
	return areRight
}

func check() string {
	const futexWake = 129
	atomic.AddUint32(&round, 1)
	syscall.Syscall(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(&round)), futexWake, sleepers)
	isRight := sleepersAreRight()
	runtime.GC()
	for index, bytes := range data {
		isRight = isRight && isFilled(bytes, byte(index))
	}
	if isRight {
		return "ok"
	}
	return "wrong data"
}

func main() {
	for index := 0; index < sleepers; index++ {
		data = append(data, fill(make([]byte, 8192), byte(index)))
		go sleep(byte(index))
	}
	sleepersAreRight()
	if C.dlopen(C.CString(os.Args[1]), C.RTLD_NOW) == nil {
		panic(C.GoString(C.dlerror()))
	}
	go compute()
	go compute()
	fmt.Printf("process job %d\nready\n", os.Getpid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == "ping" {
			fmt.Println("pong")
		} else {
			fmt.Println(check())
		}
	}
}
