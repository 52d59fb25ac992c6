package main

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeBinaries returns a folder with a small file for each name.
func fakeBinaries(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(dir, path.Base(name)), []byte(name), 0o600))
	}
	return dir
}

func TestImageMatchesDockerfile(t *testing.T) {
	t.Chdir("../..")
	text, err := os.ReadFile("Dockerfile")
	must(t, err)
	builder, final, found := strings.Cut(string(text), "\nFROM scratch\n")
	if !found {
		t.Fatal("the Dockerfile's last stage is not FROM scratch")
	}
	if !strings.Contains(builder, " -tags "+buildTags+" ") {
		t.Errorf("the Dockerfile does not build with -tags %s", buildTags)
	}
	var want []string
	var wantUser string
	for line := range strings.Lines(final) {
		switch words := strings.Fields(strings.Replace(line, "--from=build", "", 1)); {
		case len(words) == 0 || words[0] == "#":
		case words[0] == "USER":
			wantUser = words[1]
		case words[0] == "COPY" && words[1] == "/out/":
			for _, pkg := range regexp.MustCompile(`\./cmd/[\w-]+`).FindAllString(builder, -1) {
				want = append(want, path.Join(words[2], path.Base(pkg)))
			}
		case words[0] == "COPY":
			want = append(want, words[2])
		default:
			t.Errorf("pack has no counterpart of the Dockerfile's %q", line)
		}
	}

	image, err := lullImage.assemble("amd64", lullImage.files(fakeBinaries(t, lullImage.packages...)))
	must(t, err)
	var got []string
	for entries := tar.NewReader(mutate.Extract(image)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if header.Mode&0o004 == 0 {
			t.Errorf("%s has mode %o, so the image's user cannot read it", header.Name, header.Mode)
		}
		if header.Typeflag == tar.TypeReg {
			got = append(got, "/"+header.Name)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("pack's image holds %v, the Dockerfile's %v", got, want)
	}
	config, err := image.ConfigFile()
	must(t, err)
	if config.Config.User != wantUser || config.Config.Entrypoint != nil {
		t.Errorf("pack's image has user %q and entrypoint %v, the Dockerfile's %q and none", config.Config.User, config.Config.Entrypoint,
			wantUser)
	}
}
