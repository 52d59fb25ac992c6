// Command lull-placeholder stands in for a sleeping workload's pods, as a pod of its own. The controller gives it all that it needs in
// its environment.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"go.uber.org/zap"

	"lull.dev/lull/internal/holder"
	"lull.dev/lull/internal/placeholder"
	"lull.dev/lull/internal/plainlog"
	"lull.dev/lull/internal/podconfig"
	"lull.dev/lull/internal/uplink"
	"lull.dev/lull/internal/wire"
)

// gcPercent makes the heap's floor 1 MiB in place of 4.
const gcPercent = 25

func main() {
	runtime.GOMAXPROCS(1) // the kernel moves the bytes, and each further thread costs memory
	debug.SetGCPercent(gcPercent)
	log := plainlog.New()
	if err := run(log); err != nil {
		log.Fatal("cannot stand in", zap.Error(err))
	}
}

func run(log *zap.Logger) error {
	stop, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer cancel()
	options := placeholder.Options{Log: log, ReadyPort: podconfig.ReadyPort, LivePort: podconfig.LivePort}
	if err := json.Unmarshal([]byte(os.Getenv(podconfig.EnvConfig)), &options.Placeholder); err != nil {
		return fmt.Errorf("read %s: %w", podconfig.EnvConfig, err)
	}
	hello := wire.Hello{Placeholder: true, Namespace: os.Getenv(podconfig.EnvNamespace), Pod: os.Getenv(podconfig.EnvPodName), UID: os.Getenv(podconfig.EnvPodUID)}
	options.Connect = func(ctx context.Context) (*wire.Conn, error) {
		conn, welcome, err := uplink.Open(ctx, uplink.ReadFile, holder.DialTCP, hello)
		if err == nil {
			hello.Ticket = welcome.Ticket
		}
		return conn, err
	}
	log.Info("This is Lull's placeholder, not the app. A connection to it wakes " + options.Target + ", as does `kubectl lull wake`.")
	return placeholder.Run(stop, options)
}
