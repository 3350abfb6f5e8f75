package tunnel

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// withTunnel fails the test if a goroutine outlives the tunnel.
func withTunnel(t *testing.T, test func(t *testing.T, manager, node Tunnel)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		manager, err := ToNode(near)
		node, nodeErr := ToManager(far)
		if err := errors.Join(err, nodeErr); err != nil {
			t.Fatal(err)
		}
		defer manager.Close()
		defer node.Close()
		test(t, manager, node)
	})
}

func open(t *testing.T, from, to Tunnel) (dialled, accepted net.Conn) {
	t.Helper()
	dialled, err := from.Dial(t.Context())
	if err == nil {
		accepted, err = to.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	return dialled, accepted
}

func TestStreamsCarryTheirOwnBytesEachWay(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		var all sync.WaitGroup
		for i := range 16 {
			ends := []Tunnel{manager, node}
			writer, reader := open(t, ends[i%2], ends[1-i%2])
			sent := make([]byte, i*managerWindow/3)
			rand.NewChaCha8([32]byte{byte(i)}).Read(sent)
			all.Go(func() {
				writer.Write(sent)
				writer.Close()
			})
			all.Go(func() {
				defer reader.Close()
				time.Sleep(time.Minute)
				if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("stream %d: %d of %d bytes, %v", i, len(got), len(sent), err)
				}
			})
		}
		all.Wait()
		synctest.Wait()
		if left := manager.NumStreams() + node.NumStreams(); left > 0 {
			t.Errorf("%d streams are left", left)
		}
	})
}

func TestAStalledStreamHoldsOneWindowAndBlocksNoOther(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		flood, _ := open(t, node, manager)
		flood.SetWriteDeadline(time.Now().Add(time.Second))
		if n, _ := flood.Write(make([]byte, 4*nodeWindow)); n != managerWindow {
			t.Errorf("%d bytes were taken unread", n)
		}
		writer, reader := open(t, node, manager)
		writer.Write([]byte("x"))
		if _, err := reader.Read(make([]byte, 1)); err != nil {
			t.Error(err)
		}
	})
}

func TestClosingEndsOurReadAndThePeersWrite(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		ours, theirs := open(t, manager, node)
		read := make(chan error)
		go func() {
			_, err := ours.Read(make([]byte, 1))
			read <- err
		}()
		synctest.Wait()
		ours.Close()
		if err := <-read; err == nil {
			t.Error("the read went on")
		}
		theirs.SetWriteDeadline(time.Now().Add(time.Second))
		if _, err := theirs.Write(make([]byte, 4*nodeWindow)); err == nil || os.IsTimeout(err) {
			t.Errorf("the peer's write: %v", err)
		}
	})
}

func TestAStreamThatThePeerNeverClosesIsFreed(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		ours, _ := open(t, manager, node)
		ours.Close()
		time.Sleep(linger + time.Second)
		if left := manager.NumStreams(); left > 0 {
			t.Errorf("%d streams are left", left)
		}
	})
}

func TestANodeHasOnlySoManyStreamsServed(t *testing.T) {
	for name, reset := range map[string]bool{"held open": false, "reset at once": true} {
		t.Run(name, func(t *testing.T) {
			withTunnel(t, func(t *testing.T, manager, node Tunnel) {
				served := make(chan net.Conn, 4*MaxEgressStreams)
				go func() {
					for conn, err := manager.Accept(); err == nil; conn, err = manager.Accept() {
						served <- conn
					}
				}()
				for range MaxEgressStreams + 100 {
					opened, err := node.OpenStream(t.Context())
					if synctest.Wait(); err == nil && reset {
						opened.Reset()
					}
				}
				synctest.Wait()
				if len(served) != MaxEgressStreams {
					t.Errorf("%d streams are being served", len(served))
				}
			})
		})
	}
}

func TestClosedStreamsGiveTheirPlacesBack(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		for range 2 * MaxEgressStreams {
			dialled, accepted := open(t, node, manager)
			dialled.Close()
			accepted.Close()
			accepted.Close()
			synctest.Wait()
		}
	})
}

func TestUnreadCrumbsEndATunnelAndReadOnesDoNot(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		manager.meter.mu.Lock()
		manager.meter.maxCrumbs = 100
		manager.meter.mu.Unlock()
		send := func(frames, size int) net.Conn {
			writer, reader := open(t, node, manager)
			for range frames {
				writer.Write(make([]byte, size))
			}
			synctest.Wait()
			return reader
		}
		send(1000, crumbBytes)
		for range 3 {
			io.ReadFull(send(60, 1), make([]byte, 60))
			send(60, 1).Close()
		}
		if send(60, 1); manager.IsClosed() {
			t.Fatal("the tunnel ended within the limit")
		}
		if send(60, crumbBytes-1); !manager.IsClosed() {
			t.Error("the tunnel goes on past the limit")
		}
	})
}

func TestABrokenTunnelIsNoCleanEnd(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		ours, _ := open(t, manager, node)
		node.Close()
		if _, err := io.ReadAll(ours); err == nil {
			t.Error("a cut stream passed for a whole one")
		}
		if _, err := manager.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept: %v", err)
		}
		if _, err := manager.Dial(t.Context()); err == nil {
			t.Error("Dial succeeded")
		}
	})
}

func TestAnEarlyAnswerIsReadBeforeTheWriteFails(t *testing.T) {
	withTunnel(t, func(t *testing.T, manager, node Tunnel) {
		uploader, refuser := open(t, manager, node)
		failed := make(chan error, 1)
		go func() {
			_, err := uploader.Write(make([]byte, 4*nodeWindow))
			failed <- err
		}()
		refuser.Write([]byte("too large"))
		refuser.Close()
		answer, err := io.ReadAll(uploader)
		synctest.Wait()
		if string(answer) != "too large" || err != nil || len(failed) > 0 {
			t.Errorf("read %q, %v; the write had failed: %v", answer, err, len(failed) > 0)
		}
		if <-failed == nil {
			t.Error("the write went through")
		}
	})
}
