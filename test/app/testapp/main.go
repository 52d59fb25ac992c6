// Command testapp is the server of package app. With -get it is a client as well, so that a pod can be the caller.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"lull.dev/lull/test/app"
)

func main() {
	var config app.Config
	hostname, _ := os.Hostname()
	flag.StringVar(&config.Name, "name", hostname, "the name in each reply")
	flag.DurationVar(&config.ListenDelay, "listen-delay", 0, "time from the start until the ports open")
	flag.DurationVar(&config.ReadyDelay, "ready-delay", 0, "time from the start until /readyz and gRPC health pass")
	flag.DurationVar(&config.IdleTimeout, "idle-timeout", 0, "close HTTP connections that are idle for this long")
	flag.DurationVar(&config.CloseDelay, "close-delay", 0, "after SIGTERM, ask clients to close their connections for so long")
	flag.DurationVar(&config.SaveDelay, "save-delay", 0, "time from SIGTERM until /memo is saved and the app exits")
	abrupt := flag.Bool("abrupt", false, "exit at once on SIGTERM, cutting requests in flight")
	url := flag.String("get", "", "fetch this URL once and exit, with status 1 unless the answer is 200")
	every := flag.Duration("every", 0, "with -get: serve as usual, and fetch the URL at this interval")
	flag.Parse()

	if *url != "" && *every == 0 {
		if !get(*url) {
			os.Exit(1)
		}
		return
	}
	if *url != "" {
		go func() {
			for ; ; time.Sleep(*every) {
				get(*url)
			}
		}()
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if *abrupt {
		context.AfterFunc(ctx, func() { os.Exit(0) })
	}
	if err := app.Serve(ctx, config); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// get prints one line, "ok BODY" or "failed CAUSE".
func get(url string) bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		fmt.Println("failed", err)
		return false
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		fmt.Println("failed", response.Status, err)
		return false
	}
	fmt.Println("ok", strings.TrimSpace(string(body)))
	return true
}
