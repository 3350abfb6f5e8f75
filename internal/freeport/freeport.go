// Package freeport finds ports for the servers that tests start as processes.
package freeport

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var given sync.Map

// Pick returns a free port that it has not returned before. It is below those
// that the system gives to outgoing connections, so it stays free through a
// server's restart.
func Pick() int {
	for {
		port := 15000 + rand.IntN(15000)
		if _, taken := given.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}
