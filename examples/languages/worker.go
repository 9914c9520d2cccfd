// Answers each call to "scale" with y = x * factor. The host starts this program.
// It waits in Go's own poller, so no thread of Go's blocks while there is no call.
package main

// #cgo pkg-config: tensorhop-c
// #include <tensorhop/tensorhop.h>
import "C"

import (
	"os"
	"syscall"
	"unsafe"
)

// These names last as long as the program.
var (
	serviceName = C.CString("scale")
	factorName  = C.CString("factor")
	inputName   = C.CString("x")
	outputName  = C.CString("y")
)

type failure struct{ text string }

func (f failure) Error() string { return f.text }

func failureOf(e *C.tensorhop_error) error { return failure{C.GoString(&e.text[0])} }

// answer returns false if it has filled in e.
func answer(pool *C.tensorhop_pool, call *C.tensorhop_call, request *C.tensorhop_bundle, e *C.tensorhop_error) bool {
	var x, y *C.tensorhop_tensor
	var reply *C.tensorhop_bundle
	defer func() {
		C.tensorhop_tensor_free(x)
		C.tensorhop_tensor_free(y) // These two are nil if they were handed over.
		C.tensorhop_bundle_free(reply)
	}()

	var factor C.tensorhop_parameter
	var info C.tensorhop_tensor_info
	var in, out unsafe.Pointer
	if C.tensorhop_call_parameter(call, factorName, C.TENSORHOP_FLOAT64, &factor, e) != 0 ||
		C.tensorhop_bundle_find(request, inputName, &x, e) != 0 ||
		C.tensorhop_tensor_describe(x, &info, e) != 0 ||
		C.tensorhop_tensor_data(x, C.TENSORHOP_FLOAT32, &in, nil, e) != 0 ||
		C.tensorhop_tensor_create(pool, outputName, C.TENSORHOP_FLOAT32, info.shape, info.rank, &y, e) != 0 ||
		C.tensorhop_tensor_writable_data(y, C.TENSORHOP_FLOAT32, &out, nil, e) != 0 {
		return false
	}
	scaled := unsafe.Slice((*float32)(out), info.size)
	for i, value := range unsafe.Slice((*float32)(in), info.size) {
		scaled[i] = value * float32(factor.float64)
	}
	return C.tensorhop_bundle_create(&reply, e) == 0 &&
		C.tensorhop_bundle_add(reply, nil, &y, e) == 0 &&
		C.tensorhop_call_reply(call, &reply, e) == 0
}

// await parks this goroutine until a source of the set is ready.
func await(set *C.tensorhop_wait_set, poller syscall.RawConn, e *C.tensorhop_error) error {
	var code C.tensorhop_code
	var key C.uint64_t
	var count C.size_t
	err := poller.Read(func(uintptr) bool {
		code = C.tensorhop_wait_set_wait(set, 0, &key, 1, &count, e)
		return code != C.TENSORHOP_NOT_YET
	})
	if err == nil && code != C.TENSORHOP_OK {
		return failureOf(e)
	}
	return err
}

func serve() error {
	e := new(C.tensorhop_error)
	var pool *C.tensorhop_pool
	var server *C.tensorhop_server
	var set *C.tensorhop_wait_set
	defer func() {
		C.tensorhop_wait_set_free(set)
		C.tensorhop_server_free(server)
		C.tensorhop_pool_free(pool)
	}()

	var fd C.int
	if C.tensorhop_pool_inherit(&pool, e) != 0 ||
		C.tensorhop_server_open(pool, serviceName, nil, &server, e) != 0 ||
		C.tensorhop_wait_set_create(pool, &set, e) != 0 ||
		C.tensorhop_wait_set_add(set, unsafe.Pointer(server), 0, e) != 0 ||
		C.tensorhop_wait_set_fd(set, &fd, e) != 0 {
		return failureOf(e)
	}
	// A File closes its descriptor, so it gets one of its own.
	own, err := syscall.Dup(int(fd))
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(own), "wait set")
	defer file.Close()
	poller, err := file.SyscallConn()

	for err == nil {
		var call *C.tensorhop_call
		var request *C.tensorhop_bundle
		switch C.tensorhop_server_accept(server, 0, &call, &request, e) {
		case C.TENSORHOP_OK:
			if !answer(pool, call, request, e) {
				C.tensorhop_call_fail(call, e.code, &e.text[0], nil)
			}
			C.tensorhop_bundle_free(request)
			C.tensorhop_call_free(call)
		case C.TENSORHOP_NOT_YET:
			err = await(set, poller, e)
		case C.TENSORHOP_END:
			return nil
		default:
			return failureOf(e)
		}
	}
	return err
}

func main() {
	if err := serve(); err != nil {
		os.Stderr.WriteString("worker: " + err.Error() + "\n")
		os.Exit(1)
	}
}
