package serve

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/internal/freeport"
)

func TestOnlyLoopbackIsOpenWithoutAKey(t *testing.T) {
	for _, c := range []struct {
		settings Settings
		refused  bool
	}{
		{Settings{}, false},
		{Settings{Host: "localhost"}, false},
		{Settings{Host: "0.0.0.0"}, true},
		{Settings{Host: "0.0.0.0", APIKeys: []string{" "}}, true},
		{Settings{Host: "0.0.0.0", APIKeys: []string{"k"}}, false},
		{Settings{Host: "0.0.0.0", PrivateNetwork: true}, false},
	} {
		listeners, err := Listen(t.Context(), c.settings, []int{0})
		listeners.Close()
		if c.refused != (err != nil) || c.refused && !strings.Contains(err.Error(), "TOOLSERVER_API_KEYS") {
			t.Errorf("%+v: %v", c.settings, err)
		}
	}
}

func TestATakenPortIsNamedAndFreesTheOthers(t *testing.T) {
	taken, err := Listen(t.Context(), Settings{}, []int{0})
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	free := freeport.Pick()
	if _, err := Listen(t.Context(), Settings{}, []int{free, taken[0].Addr().(*net.TCPAddr).Port}); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Fatalf("got %v", err)
	}
	again, err := Listen(t.Context(), Settings{}, []int{free})
	if err != nil {
		t.Fatal(err)
	}
	again.Close()
}

func TestStoppingLetsARequestEndAndCutsAnEndlessOne(t *testing.T) {
	listeners, err := Listen(t.Context(), Settings{}, []int{0, 0})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	served, cut := make(chan error), make(chan struct{})
	go func() {
		served <- listeners.Serve(ctx, "test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			if r.URL.Path == "/endless" {
				<-r.Context().Done()
				close(cut)
			} else if <-ctx.Done(); r.Context().Err() == nil {
				io.WriteString(w, "finished")
			}
		}))
	}()
	get := func(port int, path string) io.Reader {
		resp, err := http.Get("http://" + listeners[port].Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { resp.Body.Close() })
		return resp.Body
	}
	short := get(0, "/short")
	get(1, "/endless")
	stop()
	if body, err := io.ReadAll(short); string(body) != "finished" {
		t.Errorf("the short request: %q, %v", body, err)
	}
	if err := <-served; err != nil {
		t.Error(err)
	}
	<-cut
}

func TestLocalURL(t *testing.T) {
	for host, want := range map[string]string{"": "http://127.0.0.1:1", "0.0.0.0": "http://127.0.0.1:1", "::": "http://127.0.0.1:1", "::1": "http://[::1]:1"} {
		if got := (Settings{Host: host}).LocalURL(1); got != want {
			t.Errorf("%q: %s", host, got)
		}
	}
}
