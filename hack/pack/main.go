// Command pack builds Lull's images and release archives, with no Docker daemon. Run it from the repository's root.
//
//	pack image      dist/lull-image.tar, for this machine's architecture
//	pack app-image  dist/testapp-image.tar, the workload of the tests
//	pack release    the multi-architecture image, the plugin's archives and its Krew manifest, in dist/release
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

type platform struct{ os, arch string }

var native = platform{"linux", runtime.GOARCH}

func main() {
	version := flag.String("version", "dev", "the version that the binaries report")
	baseURL := flag.String("url", "", "release: where the plugin's archives will be published")
	arches := flag.String("arches", "amd64 arm64", "release: the architectures")
	systems := flag.String("systems", "linux darwin windows", "release: the plugin's operating systems")
	flag.Parse()

	var err error
	switch flag.Arg(0) {
	case "image":
		err = lullImage.writeArchive("dist/lull-image.tar", *version)
	case "app-image":
		err = appImage.writeArchive("dist/testapp-image.tar", *version)
	case "release":
		err = release{"dist/release", *version, *baseURL, strings.Fields(*arches), strings.Fields(*systems)}.write()
	default:
		err = fmt.Errorf("unknown command %q: use image, app-image or release", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

// build compiles static binaries, and returns the folder that holds them.
func build(target platform, version string, packages ...string) (string, error) {
	dir := filepath.Join("dist", "bin", target.os+"-"+target.arch) + string(filepath.Separator)
	ldflags := "-s -w -X lull.dev/lull/internal/version.Version=" + version
	cmd := exec.Command("go", append([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags", ldflags, "-o", dir}, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+target.os, "GOARCH="+target.arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("build %s for %s/%s: %w", strings.Join(packages, " "), target.os, target.arch, err)
	}
	return dir, nil
}

// writeAtomically keeps the old file whole until the new one is, since a lab may be loading it.
func writeAtomically(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".pack-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(write(file), file.Chmod(0o644), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	fmt.Println("wrote", path)
	return nil
}
