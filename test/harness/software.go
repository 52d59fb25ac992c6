package harness

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"lull.dev/lull/test/app"
)

// labImages are the lab's builds of the images that examples/notes names, and how each gets into the lab.
var labImages = []struct {
	public, local    string
	archive, program string
}{
	{public: "postgres:18", local: "lab.local/postgres:1", archive: "postgres.tar"},
	{public: "redis:8", local: "lab.local/redis:1", archive: "redis.tar"},
	{public: "oliver006/redis_exporter:v1.45.0", local: "lab.local/redis-exporter:1", program: "redis-exporter"},
	{public: "victoriametrics/victoria-metrics:v1.79.5", local: "lab.local/victoria-metrics:1", program: "victoria-metrics"},
	{public: "registry.example/app:1", local: app.Image},
}

var loadedImages sync.Map

// ApplyNotes applies a file of examples/notes with the lab's images, and gives a claim in it a volume.
func (e *Env) ApplyNotes(file string) {
	e.T.Helper()
	text, err := os.ReadFile(Path("examples", "notes", file))
	e.Must(err)
	manifest := string(text)
	for _, image := range labImages {
		if !strings.Contains(manifest, "image: "+image.public) {
			continue
		}
		manifest = strings.ReplaceAll(manifest, "image: "+image.public, "image: "+image.local)
		switch _, loaded := loadedImages.LoadOrStore(image.local, true); {
		case loaded:
		case image.archive != "":
			e.Lab("load", filepath.Join(e.Lab("bin"), "..", "databases", image.archive))
		case image.program != "":
			e.Lab("pack", image.local, image.program)
		}
	}
	if claim := "        accessModes:"; strings.Contains(manifest, claim) {
		manifest = strings.Replace(manifest, claim, "        storageClassName: "+e.PersistentVolume()+"\n"+claim, 1)
	}
	if warnings := e.Apply(manifest); warnings != "" {
		e.T.Errorf("%s drew warnings: %s", file, warnings)
	}
}

// Psql gives psql's arguments for the example's PostgreSQL at this address. It prints bare values.
func Psql(address string, more ...string) []string {
	return append([]string{"--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1",
		"--dbname=postgres://postgres:only-an-example@" + address + "/postgres"}, more...)
}

// RedisCLI gives redis-cli's arguments for the Redis at this address.
func RedisCLI(address string, more ...string) []string {
	return append([]string{"-e", "-u", "redis://" + address}, more...)
}
