package tool

import (
	"context"
	"io"
	"time"
)

// DefaultHold is how long a request waits for its call before it answers 450.
const DefaultHold = 30 * time.Second

type callKey struct{}

type callContext struct {
	progress io.Writer
	hold     time.Duration
}

// WithCall gives a tool its progress writer and its hold.
func WithCall(ctx context.Context, progress io.Writer, hold time.Duration) context.Context {
	return context.WithValue(ctx, callKey{}, callContext{progress, hold})
}

// Progress takes a call's raw output as it comes, for a 450's display and for
// streams. It is bounded, never blocks, and is safe for concurrent use.
func Progress(ctx context.Context) io.Writer {
	if call, ok := ctx.Value(callKey{}).(callContext); ok {
		return call.progress
	}
	return io.Discard
}

// Hold is how long the caller is ready to wait. An Unheld tool keeps to it.
func Hold(ctx context.Context) time.Duration {
	if call, ok := ctx.Value(callKey{}).(callContext); ok {
		return call.hold
	}
	return DefaultHold
}
