// Command pack builds Lull's images, with no Docker daemon. Run it from the repository's root.
//
//	pack image      dist/lull-image.tar, for this machine's architecture
//	pack app-image  dist/testapp-image.tar, the workload of the tests
//	pack release    the image for several architectures, in dist/release
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	version := flag.String("version", "dev", "the version that the binaries report")
	arches := flag.String("arches", "amd64 arm64", "release: the architectures")
	flag.Parse()

	var err error
	switch flag.Arg(0) {
	case "image":
		err = lullImage.writeArchive("dist/lull-image.tar", *version)
	case "app-image":
		err = appImage.writeArchive("dist/testapp-image.tar", *version)
	case "release":
		err = writeRelease("dist/release/lull-image-"+*version+".tar", *version, strings.Fields(*arches))
	default:
		err = fmt.Errorf("unknown command %q: use image, app-image or release", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

// buildTags leaves out gRPC's debug pages, which come with Google's client. Their templates can call any method, so the linker would
// have to keep every one, and the controller would be half as large again.
const buildTags = "grpcnotrace"

// build compiles static binaries into a folder of dist/bin, and returns its path.
func build(folder, arch, version string, packages ...string) (string, error) {
	dir := filepath.Join("dist", "bin", folder+"-"+arch) + string(filepath.Separator)
	ldflags := "-s -w -X lull.dev/lull/internal/version.Version=" + version
	flags := []string{"build", "-trimpath", "-buildvcs=false", "-tags", buildTags, "-ldflags", ldflags, "-o", dir}
	cmd := exec.Command("go", append(flags, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("build %s for %s: %w", strings.Join(packages, " "), arch, err)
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
