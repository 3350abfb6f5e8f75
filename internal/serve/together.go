package serve

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Service runs until its context ends, or it fails.
type Service func(context.Context) error

// Together runs services until ctx ends or one fails, and returns the first
// failure. Those that front calls keep running until it has stopped.
func Together(ctx context.Context, front Service, called ...Service) error {
	needed, release := context.WithCancel(context.WithoutCancel(ctx))
	services, ctx := errgroup.WithContext(ctx)
	for _, service := range called {
		services.Go(func() error { return service(needed) })
	}
	stopped := make(chan struct{})
	services.Go(func() error {
		defer close(stopped)
		return front(ctx)
	})
	<-ctx.Done()
	<-stopped
	release()
	return services.Wait()
}
