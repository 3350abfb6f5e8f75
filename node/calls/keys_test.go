package calls

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/toolserver/toolserver/node/tool"
)

func TestARepeatedKeyJoinsTheFirstCall(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		req := request("work", job{Seconds: 40, Result: "done"}).keyed("k")
		f.expect(req, 30*second, 450, "")
		f.expect(req.named("another"), 10*second, 200, "done")
		req.Arguments = []byte(`{ "result": "done", "fail": null, "seconds": 40.0 }`)
		f.expect(req, 0, 200, "done")
		f.expect(request("work", job{}).keyed("k"), 0, 422, "other arguments")
		req.Tool = "slow"
		f.expect(req, 0, 422, "another tool")
		f.expectRuns(1)
	})
}

func TestAKeyOutlastsItsResultAndTheNode(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		old, running := request("work", job{}).keyed("old"), request("work", job{Seconds: 100}).keyed("running")
		f.expect(old, 0, 200, "")
		time.Sleep(keepFor)
		f.Expire()
		f.expect(old, 0, 500, "was not run again")
		next := followUp(f.expect(running, 30*second, 450, ""))

		f.Close()
		f.boot()
		for _, req := range []Request{old, running, next} {
			f.expect(req, 0, 500, "interrupted by a restart of the sandbox, or its result is no longer kept. It may have run")
		}
		f.expectRuns(2)
		if again := followUp(f.expect(running.keyed("new"), 30*second, 450, "")); bytes.Equal(again.Arguments, next.Arguments) {
			t.Errorf("the id %s was used again", next.Arguments)
		}
	})
}

func TestACallWhoseKeyCannotBeRecordedDoesNotRun(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		os.Remove(f.host.StateDir)
		f.expect(request("work", nil).keyed("k"), 0, 500, "the call did not run")
		f.expectRuns(0)
		os.Mkdir(f.host.StateDir, 0o700)
		f.expect(request("work", nil).keyed("k"), 0, 200, "")
	})
}

func TestTheJournalSurvivesHalfAHashAndStaysBounded(t *testing.T) {
	path := JournalPath(t.TempDir())
	claim := func(key string, wantNew bool) {
		t.Helper()
		if err := (&journal{path: path}).claim(key); (err == nil) != wantNew {
			t.Errorf("claiming %s gave %v", key, err)
		}
	}
	os.WriteFile(path, make([]byte, (2*keptKeys-1)*hashBytes+5), 0o600)
	claim("before", true)
	claim("before", false)
	claim("after", true)
	claim("before", false)
	claim("after", false)
	if stored, _ := os.ReadFile(path); len(stored) != (keptKeys+1)*hashBytes {
		t.Errorf("the journal has %d bytes", len(stored))
	}
}

// Clients repeat keys at random, with any hold, dropped connections, cancels and restarts.
func TestNoKeyRunsTwiceAndEveryChainEnds(t *testing.T) {
	for seed := range uint64(10) {
		scenario(t, func(t *testing.T, f *fixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			seconds := func(n int) time.Duration { return time.Duration(random.IntN(n)) * second }
			var ran sync.Map
			once := tool.New(tool.Spec{Name: "once"}, func(ctx context.Context, j job) (any, error) {
				if _, twice := ran.LoadOrStore(j.Result, true); twice {
					t.Errorf("seed %d: %s ran twice", seed, j.Result)
				}
				return f.work(ctx, j)
			})
			for life := range 3 {
				f.add(once)
				var clients sync.WaitGroup
				for i := range 40 {
					n := random.IntN(5 * (life + 1))
					key, id := fmt.Sprint("key", n), fmt.Sprint(life, i)
					first := request("once", job{Seconds: 20 * n, Result: key}).keyed(key).named(id).held(seconds(40))
					start, drop, cancels := seconds(900), seconds(60), random.IntN(8) == 0
					clients.Go(func() {
						time.Sleep(start)
						ctx, cancel := context.WithTimeout(t.Context(), drop)
						defer cancel()
						if f.Execute(ctx, first); cancels {
							f.Cancel(id)
						}
						reply := f.Execute(t.Context(), first)
						for reply.Status == 450 {
							reply = f.Execute(t.Context(), followUp(reply))
						}
						if reply.Status != 500 && string(reply.Body) != `"`+key+`"` {
							t.Errorf("seed %d: %s gave %d %s", seed, key, reply.Status, reply.Body)
						}
					})
				}
				clients.Wait()
				f.Close()
				f.boot()
			}
			if f.runs.Load() < 5 {
				t.Errorf("seed %d: only %d calls ran", seed, f.runs.Load())
			}
		})
	}
}
