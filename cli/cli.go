// Package cli is `kubectl lull`. It works from Sleepers and annotations, so rights in one namespace are
// enough for all but turning Lull on and off. Data goes to stdout, and notices to stderr.
package cli

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"lull.dev/lull/internal/plan"
	"lull.dev/lull/internal/version"
	"lull.dev/lull/internal/workload"
)

// fieldManager differs from the controller's, so that a person's writes can be told from Lull's. Flux erases the fields
// of any manager whose name begins with "kubectl".
const fieldManager = "lull-cli"

// errReported ends a command that has said what is wrong.
var errReported = errors.New("reported")

// plugin is what every command works with.
type plugin struct {
	genericiooptions.IOStreams
	flags *genericclioptions.ConfigFlags
	// connect fills in client, rest and namespace.
	connect func() error
	now     func() time.Time
	// pause waits between two looks at the cluster.
	pause func(context.Context)

	client    client.Client
	clients   workload.Clients
	warnings  warningTap
	namespace string

	allNamespaces bool
	lullNamespace string
}

// Run runs one command line, and returns its exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	log.SetLogger(logr.Discard())
	p := &plugin{IOStreams: streams, flags: genericclioptions.NewConfigFlags(true), now: time.Now, pause: pause}
	p.connect = p.dial
	return p.run(ctx, args)
}

func pause(ctx context.Context) {
	select {
	case <-time.After(250 * time.Millisecond):
	case <-ctx.Done():
	}
}

func (p *plugin) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-lull",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl lull"},
		Short:       "Put idle workloads to sleep, wake them, and see why",
		Version:     version.Version, SilenceErrors: true, SilenceUsage: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	p.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVar(&p.lullNamespace, "lull-namespace", "",
		"Where Lull is installed; by default it is searched for, or else lull-system")
	utilruntime.Must(root.RegisterFlagCompletionFunc("namespace", p.completeNamespaces))
	root.AddCommand(p.enableCommand(), p.disableCommand(), p.statusCommand(), p.whyCommand(), p.planCommand(),
		p.sleepCommand(), p.wakeCommand(), p.stopCommand(), p.startCommand(), p.savingsCommand(), p.checkCommand(), p.uiCommand())
	return root
}

func (p *plugin) run(ctx context.Context, args []string) int {
	p.Out, p.ErrOut = terminal{p.Out}, terminal{p.ErrOut}
	root := p.rootCommand()
	root.SetArgs(args)
	root.SetOut(p.Out)
	root.SetErr(p.ErrOut)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		p.notef("error: %s", errorLines(err))
	}
	return 1
}

// connected wraps the body of a command that needs the cluster.
func (p *plugin) connected(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := p.connect(); err != nil {
			return err
		}
		return run(cmd.Context(), args)
	}
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(plan.AddToScheme(scheme), cmapi.AddToScheme(scheme)))
	return scheme
}

func (p *plugin) dial() error {
	// Without this, an empty configuration would mean localhost:8080.
	loader := p.flags.ToRawKubeConfigLoader()
	if raw, err := loader.RawConfig(); err == nil && len(raw.Clusters) == 0 && *p.flags.APIServer == "" {
		if _, err := rest.InClusterConfig(); err != nil {
			return errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig")
		}
	}
	config, err := p.flags.ToRESTConfig()
	if err == nil {
		p.namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no context is chosen: run 'kubectl config use-context', or pass --context")
	} else if err != nil {
		return fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.QPS, config.WarningHandler = -1, &p.warnings
	p.warnings.next = rest.NewWarningWriter(p.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	if p.client, err = client.New(config, client.Options{Scheme: newScheme(), FieldOwner: fieldManager}); err != nil {
		return fmt.Errorf("connect to %s: %w", config.Host, err)
	}
	p.clients, err = workload.NewClients(config)
	return err
}

// warningTap passes the API server's warnings on, except while a check provokes one.
type warningTap struct {
	next     rest.WarningHandler
	expected atomic.Pointer[func(text string)]
}

func (w *warningTap) HandleWarningHeader(code int, agent, text string) {
	if take := w.expected.Load(); take != nil {
		(*take)(text)
	} else if w.next != nil {
		w.next.HandleWarningHeader(code, agent, text)
	}
}

// during returns the warnings that the calls of request bring.
func (w *warningTap) during(request func() error) (warnings []string, err error) {
	w.expected.Store(new(func(text string) { warnings = append(warnings, text) }))
	defer w.expected.Store(nil)
	err = request()
	return warnings, err
}

func (p *plugin) addAllNamespaces(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&p.allNamespaces, "all-namespaces", "A", false, "Cover every namespace")
}

// scope is the namespace that a command covers, or empty for all.
func (p *plugin) scope() string {
	if p.allNamespaces {
		return ""
	}
	return p.namespace
}

func describeScope(namespace string) string {
	if namespace == "" {
		return "any namespace"
	}
	return "namespace " + namespace
}
