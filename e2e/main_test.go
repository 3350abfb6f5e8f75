// Package e2e tests the built program from outside, with real containers.
package e2e

import (
	"testing"

	"github.com/toolserver/toolserver/e2e/harness"
)

func TestMain(m *testing.M) {
	defer harness.Everything.Close()
	m.Run()
}
