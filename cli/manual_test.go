package cli

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

var repository = os.DirFS("..")

func manualPage(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func allCommands() *cobra.Command {
	root := (&plugin{flags: genericclioptions.NewConfigFlags(true)}).rootCommand()
	root.InitDefaultCompletionCmd()
	return root
}

// firstGroups gives the first group of each match.
func firstGroups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheReferenceHasEachCommandAndFlag(t *testing.T) {
	page := manualPage(t, "docs/reference/cli.md")
	_, table, _ := strings.Cut(page, "| Command |")
	table, _, _ = strings.Cut(table, "\n\n")
	listed := firstGroups("`([a-z]+)", strings.Join(firstGroups(`(?m)^\| (.*?) \|`, table), " "))
	var names []string
	for _, cmd := range allCommands().Commands() {
		names = append(names, cmd.Name())
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(page, "`--"+flag.Name) && (flag.Shorthand == "" || !strings.Contains(page, "`-"+flag.Shorthand)) {
				t.Errorf("the reference lacks %s --%s", cmd.Name(), flag.Name)
			}
		})
	}
	if slices.Sort(listed); !slices.Equal(listed, names) {
		t.Errorf("the reference lists %v, and the plugin has %v", listed, names)
	}
}

func TestTheManualShowsOnlyCommandsAndFlagsThatExist(t *testing.T) {
	pages, _ := fs.Glob(repository, "docs/*/*.md")
	root, checked := allCommands(), 0
	for _, page := range append(pages, "docs/getting-started.md", "README.md", "CHANGELOG.md") {
		for _, line := range firstGroups("kubectl lull ([a-z][^`#|&\\]\n]*)", manualPage(t, page)) {
			checked++
			words := strings.Fields(line)
			cmd, _, err := root.Find(words[:1])
			if err != nil {
				t.Errorf("%s shows kubectl lull %s: %v", page, line, err)
				continue
			}
			cmd.Flags().AddFlagSet(cmd.InheritedFlags())
			for _, name := range firstGroups(`(?:^| )--?([a-zA-Z][a-z-]*)`, line) {
				if cmd.Flags().Lookup(name) == nil && (len(name) > 1 || cmd.Flags().ShorthandLookup(name) == nil) {
					t.Errorf("%s shows kubectl lull %s, which has no flag %s", page, line, name)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("the manual shows no command")
	}
}
