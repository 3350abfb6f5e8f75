package node

import (
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// deadManagerAfter ends the tunnel of a manager whose machine has vanished.
// TCP alone would take a quarter of an hour, while egress went down that tunnel.
const deadManagerAfter = 15 * time.Second

func boundSilence(_, _ string, socket syscall.RawConn) error {
	var refused error
	err := socket.Control(func(fd uintptr) {
		refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadManagerAfter.Milliseconds()))
	})
	return errors.Join(err, refused)
}
