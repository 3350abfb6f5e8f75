package bridge

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	progressEvery = 250 * time.Millisecond
	// silentEvery is how often a call that prints nothing shows that it lives.
	silentEvery   = 5 * time.Second
	progressBytes = 1024
)

// progress sends a call's latest output to the client, at a steady pace however
// much there is. The number that it reports is the seconds so far.
type progress struct {
	stop func()

	mu     sync.Mutex
	unsent string
}

func startProgress(ctx context.Context, session *mcp.ServerSession, token any) *progress {
	ended := make(chan struct{})
	var sender sync.WaitGroup
	p := &progress{stop: func() {
		close(ended)
		sender.Wait()
	}}
	sender.Go(func() {
		ticker := time.NewTicker(progressEvery)
		defer ticker.Stop()
		began := time.Now()
		for sent := began; ; {
			select {
			case <-ended:
				return
			case <-ticker.C:
			}
			if message := p.take(); message != "" || time.Since(sent) >= silentEvery {
				sent = time.Now()
				// A client that has gone ends the call by other means.
				_ = session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: sent.Sub(began).Seconds(), Message: message})
			}
		}
	})
	return p
}

func (p *progress) add(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsent = tail(p.unsent + tail(text))
}

func tail(text string) string { return text[max(0, len(text)-progressBytes):] }

func (p *progress) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	message := strings.ToValidUTF8(p.unsent, "")
	p.unsent = ""
	return message
}
