package stats

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/holder"
	"lull.dev/lull/internal/wire"
)

// KeySecret, in Lull's namespace, holds the master key from which all others are derived.
const KeySecret = "lull-stats-key"

const (
	keyField = "key"
	keySize  = 32
	// The controller may read its Secrets only by name, so it polls.
	keyPoll = 10 * time.Second
	// apiTimeout bounds each errand to the API server, so that sidecars get an answer while it is away.
	apiTimeout = 5 * time.Second
)

func (h *Hub) workloadKey(ref api.Ref) []byte {
	return wire.Derive(*h.master.Load(), "workload", ref.Namespace, ref.Kind, ref.Name)
}

func (h *Hub) ticketProof(ref api.Ref, podUID string) []byte {
	return wire.Derive(*h.master.Load(), "ticket", ref.Namespace, ref.Kind, ref.Name, podUID)
}

func (h *Hub) replicaKey() []byte { return wire.Derive(*h.master.Load(), "replica") }

// keepKey follows the Secret until ctx ends, and calls loaded after each success.
func (h *Hub) keepKey(ctx context.Context, loaded func()) {
	retry, failing := holder.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}, false
	for ctx.Err() == nil {
		err := h.loadKey(ctx)
		if err != nil {
			if !failing && ctx.Err() == nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
				failing = true
				h.Log.Warn("cannot read the stats key; retrying", zap.Error(err))
			}
			holder.Sleep(ctx, retry.Next())
			continue
		}
		loaded()
		retry.Reset()
		failing = false
		holder.Sleep(ctx, time.Second) // however often it is asked for
		select {
		case <-ctx.Done():
		case <-h.rekey:
		case <-time.After(keyPoll):
		}
	}
}

// loadKey adopts the Secret's key. A Secret that was deleted or emptied gets back the key in use, so that
// no sidecar notices.
func (h *Hub) loadKey(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	var secret corev1.Secret
	err := h.Live.Get(ctx, client.ObjectKey{Namespace: h.Namespace, Name: KeySecret}, &secret)
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read Secret %s/%s: %w", h.Namespace, KeySecret, err)
	}
	key := secret.Data[keyField]
	if len(key) < keySize {
		if inUse := h.master.Load(); inUse != nil {
			key = *inUse
		} else {
			key = make([]byte, keySize)
			_, _ = rand.Read(key) // never fails
		}
		secret.Data = map[string][]byte{keyField: key}
		if err == nil {
			err = h.Client.Update(ctx, &secret)
		} else {
			secret.ObjectMeta = metav1.ObjectMeta{Namespace: h.Namespace, Name: KeySecret, OwnerReferences: h.owners()}
			err = h.Client.Create(ctx, &secret)
		}
		if err != nil {
			return fmt.Errorf("write Secret %s/%s: %w", h.Namespace, KeySecret, err)
		}
	}
	if old := h.master.Swap(&key); old != nil && !bytes.Equal(*old, key) {
		h.hangUp()
	}
	return nil
}

// hangUp makes every sidecar say hello again. A holder with the old key could take no follower with the new.
func (h *Hub) hangUp() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.workloads {
		for _, s := range w.streams {
			s.conn.Close()
		}
	}
}
