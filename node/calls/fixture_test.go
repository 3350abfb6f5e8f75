package calls

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/node/tool/tooltest"
	"github.com/toolserver/toolserver/protocol"
)

// job is what the test tool does: it prints, takes its time, and then gives Result or fails.
type job struct {
	Print   string `json:"print,omitempty"`
	Seconds int    `json:"seconds,omitempty"`
	Result  string `json:"result,omitempty"`
	Fail    string `json:"fail,omitempty"`
}

type fixture struct {
	*Calls
	t    *testing.T
	host tool.Host
	runs atomic.Int32
}

// scenario runs test on a fake clock, with the tools "work", "slow" and "unheld".
func scenario(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, host: tooltest.Host(t)}
		f.boot()
		defer func() { f.Close() }()
		test(t, f)
	})
}

// boot is a node's start, on the state that earlier ones left.
func (f *fixture) boot() {
	f.host.Registry = &tool.Registry{}
	f.Calls = New(f.host)
	f.add(
		tool.New(tool.Spec{Name: "work", Timeout: 300 * time.Second}, f.work),
		tool.New(tool.Spec{Name: "slow", Timeout: time.Hour}, f.work),
		tool.New(tool.Spec{Name: "unheld", Unheld: true}, f.work),
	)
}

func (f *fixture) add(tools ...*tool.Tool) {
	if err := f.host.Registry.Add(tools...); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) work(ctx context.Context, j job) (any, error) {
	f.runs.Add(1)
	_, _ = io.WriteString(tool.Progress(ctx), j.Print)
	select {
	case <-time.After(time.Duration(j.Seconds) * time.Second):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if j.Fail != "" {
		return nil, &tool.Failure{Detail: map[string]string{"Error": j.Fail}}
	}
	return j.Result, nil
}

func request(name string, arguments any) Request {
	encoded, _ := json.Marshal(arguments)
	return Request{Tool: name, Arguments: encoded}
}

func waitFor(id string) Request { return request(protocol.WaitTool, protocol.CallRef{CallID: id}) }

func (r Request) keyed(key string) Request { r.Key = key; return r }
func (r Request) named(id string) Request  { r.ID = id; return r }
func (r Request) held(hold time.Duration) Request {
	r.Hold = &hold
	return r
}

// expect sends req, and checks how long the reply takes, its status, and a part of its body.
func (f *fixture) expect(req Request, after time.Duration, status int, part string) tool.Reply {
	f.t.Helper()
	start := time.Now()
	reply := f.Execute(f.t.Context(), req)
	if took := time.Since(start); took != after || reply.Status != status || !strings.Contains(string(reply.Body), part) {
		f.t.Fatalf("got %d %.300s after %v, want %d with %s after %v", reply.Status, reply.Body, took, status, part, after)
	}
	return reply
}

func (f *fixture) expectRuns(want int32) {
	f.t.Helper()
	synctest.Wait()
	if got := f.runs.Load(); got != want {
		f.t.Errorf("tools ran %d times, want %d", got, want)
	}
}

// followUp is what a client sends after a 450.
func followUp(reply tool.Reply) Request {
	var pending struct{ Detail protocol.Retry }
	if err := json.Unmarshal(reply.Body, &pending); err != nil || pending.Detail.Type != "retry" {
		panic(fmt.Sprintf("not a 450: %s", reply.Body))
	}
	return Request{Tool: pending.Detail.NextCalling, Arguments: pending.Detail.Arguments}
}
