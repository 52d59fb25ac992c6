// Command lull-porter runs beside each controller replica, and keeps the activator's ports open while that restarts.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"go.uber.org/zap"

	"lull.dev/lull/internal/plainlog"
	"lull.dev/lull/internal/porter"
	"lull.dev/lull/internal/probeport"
	"lull.dev/lull/internal/timing"
)

func main() {
	runtime.GOMAXPROCS(1)
	log := plainlog.New()
	if err := probeport.Open(context.Background(), probeport.Chart); err != nil {
		log.Fatal("cannot start", zap.Error(err))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := porter.Serve(ctx, porter.Address, timing.PorterPatience, func(err error) { log.Warn("lost the controller", zap.Error(err)) })
	if stop(); err != nil {
		log.Fatal("cannot hold the controller's ports", zap.Error(err))
	}
}
