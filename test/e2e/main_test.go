//go:build e2e

// Package e2e proves Lull's behaviour on the lab's cluster. Run it with `make e2e`; package harness shows how to
// write a test.
package e2e

import (
	"testing"

	"lull.dev/lull/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
