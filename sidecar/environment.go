package sidecar

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lull.dev/lull/internal/podconfig"
)

// Environment is what the webhook and the kubelet tell the sidecar.
type Environment struct {
	Namespace, Name, UID string
	// PodIPs has the primary address first.
	PodIPs, HostIPs []netip.Addr
	Pod             podconfig.Config
	// ReadFile reads a file of the sidecar's volume.
	ReadFile func(name string) ([]byte, error)
	// Err says what was wrong with the above. The sidecar runs all the same, and reports it as a fault.
	Err error
}

// ReadEnvironment reads the variables that package podconfig names.
func ReadEnvironment(getenv func(string) string) Environment {
	env := Environment{
		Namespace: getenv(podconfig.EnvNamespace), Name: getenv(podconfig.EnvPodName), UID: getenv(podconfig.EnvPodUID),
		PodIPs: parseAddrs(getenv(podconfig.EnvPodIPs)), HostIPs: parseAddrs(getenv(podconfig.EnvHostIPs)),
		ReadFile: func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(podconfig.MountPath, name)) },
	}
	if err := json.Unmarshal([]byte(getenv(podconfig.EnvConfig)), &env.Pod); err != nil {
		env.Pod, env.Err = podconfig.Config{}, fmt.Errorf("read %s: %w; recreate the pod", podconfig.EnvConfig, err)
	}
	if len(env.PodIPs) == 0 {
		env.Err = errors.Join(env.Err, fmt.Errorf("%s holds no address; recreate the pod", podconfig.EnvPodIPs))
	}
	return env
}

func parseAddrs(list string) []netip.Addr {
	var addrs []netip.Addr
	for field := range strings.SplitSeq(list, ",") {
		if addr, err := netip.ParseAddr(strings.TrimSpace(field)); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

// controllerAddress follows the file that names the controller. The socket meter's lock covers it.
type controllerAddress struct {
	read   func(name string) ([]byte, error)
	readAt time.Time
	// addrs has the previous address too, as a connection to it may outlast the change.
	addrs [2]netip.AddrPort
}

func (c *controllerAddress) is(remote netip.AddrPort) bool {
	if !slices.Contains(c.addrs[:], remote) && time.Since(c.readAt) > time.Second {
		c.readAt = time.Now()
		// Without the file the link connects nowhere.
		text, _ := c.read(podconfig.ControllerFile)
		if addr, err := netip.ParseAddrPort(strings.TrimSpace(string(text))); err == nil && addr != c.addrs[0] {
			c.addrs = [2]netip.AddrPort{addr, c.addrs[0]}
		}
	}
	return slices.Contains(c.addrs[:], remote)
}
