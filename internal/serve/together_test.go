package serve

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestTheFrontStopsBeforeWhatItCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		stop()
		frontStopped := false
		err := Together(ctx, func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			frontStopped = true
			return nil
		}, func(ctx context.Context) error {
			if <-ctx.Done(); !frontStopped {
				return errors.New("stopped while the front still ran")
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestOneFailureStopsAllAndIsReported(t *testing.T) {
	taken := errors.New("the port is taken")
	for failing := range 3 {
		services := []Service{untilStopped, untilStopped, untilStopped}
		services[failing] = func(context.Context) error { return taken }
		if err := Together(t.Context(), services[0], services[1:]...); !errors.Is(err, taken) {
			t.Errorf("service %d failed, and the result is %v", failing, err)
		}
	}
}
