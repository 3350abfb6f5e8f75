package shell

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	chunkSize = 64 << 10
	// maxPipeSize is the most that a pipe can be made to hold.
	maxPipeSize = 1 << 20
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// stream copies a pipe or a terminal to a writer. Unlike io.Copy it can catch
// up on demand, so a command's end need not wait for a daemon to close the pipe.
type stream struct {
	conn syscall.RawConn
	sink io.Writer
	// ended is closed when no process can write any more.
	ended chan struct{}

	mu sync.Mutex // orders the chunks
}

// newStream takes a file that does not block, and closes it at its end.
func newStream(file *os.File, sink io.Writer) *stream {
	conn, _ := file.SyscallConn() // fails only for a nil file
	s := &stream{conn: conn, sink: sink, ended: make(chan struct{})}
	go func() {
		defer file.Close()
		defer close(s.ended)
		for open := true; open; {
			err := conn.Read(func(fd uintptr) bool {
				n, err := s.copyChunk(fd)
				open = n > 0
				return !errors.Is(err, unix.EAGAIN)
			})
			open = open && err == nil
		}
	}()
	return s
}

// pipeTo makes a pipe that is copied to sink, and gives its writing end.
func pipeTo(sink io.Writer) (*stream, *os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("making a pipe", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK)
	return newStream(os.NewFile(uintptr(ends[0]), "output"), sink), os.NewFile(uintptr(ends[1]), "output"), nil
}

func (s *stream) copyChunk(fd uintptr) (int, error) {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := unix.Read(int(fd), chunk[:])
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(int(fd), chunk[:])
	}
	if n > 0 {
		_, _ = s.sink.Write(chunk[:n])
	}
	return n, err
}

// catchUp copies all that was written before the call, and reports whether
// some process still holds the other end.
func (s *stream) catchUp() (open bool) {
	_ = s.conn.Control(func(fd uintptr) {
		for copied := 0; copied <= maxPipeSize; {
			n, err := s.copyChunk(fd)
			if open = n > 0 || errors.Is(err, unix.EAGAIN); n <= 0 {
				return
			}
			copied += n
		}
	})
	return open
}
