package splice

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
)

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		defer listener.Close()
		near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	}
	if err == nil {
		far, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func join(a, b io.ReadWriteCloser) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		Join(a, b)
	}()
	return done
}

func TestTheAnswerComesAfterAHalfClose(t *testing.T) {
	client, a := tcpPair(t)
	b, server := tcpPair(t)
	ahead := bufio.NewReader(strings.NewReader("read ahead, "))
	ahead.Peek(1)
	done := join(Hijacked{Conn: a, Reader: ahead}, b)
	io.WriteString(client, "and the rest")
	client.CloseWrite()
	if got, err := io.ReadAll(server); string(got) != "read ahead, and the rest" {
		t.Errorf("the server got %q, %v", got, err)
	}
	io.WriteString(server, "answer")
	server.Close()
	if got, err := io.ReadAll(client); string(got) != "answer" {
		t.Errorf("the client got %q, %v", got, err)
	}
	<-done
}

func TestAResetEndsBothWays(t *testing.T) {
	client, a := tcpPair(t)
	b, server := tcpPair(t)
	done := join(a, b)
	client.SetLinger(0)
	client.Close()
	<-done
	if _, err := server.Read(make([]byte, 1)); err == nil {
		t.Error("the other side is still open")
	}
}

func TestAConnectionWithNoHalvesIsClosedWhole(t *testing.T) {
	client, a := tcpPair(t)
	b, server := net.Pipe()
	done := join(a, b)
	client.CloseWrite()
	<-done
	if _, err := server.Write([]byte("x")); err == nil {
		t.Error("the other side is still open")
	}
}
