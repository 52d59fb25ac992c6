package lull

import (
	"bytes"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func podsOf(r release) []corev1.PodSpec {
	return []corev1.PodSpec{
		get[appsv1.Deployment](r, "Deployment/lull-controller").Spec.Template.Spec,
		get[appsv1.Deployment](r, "Deployment/lull-webhook").Spec.Template.Spec,
		get[batchv1.Job](r, "Job/lull-uninstall").Spec.Template.Spec,
	}
}

// Gatekeeper's library and Azure Policy ask for that.
func TestEveryContainerHasBothProbes(t *testing.T) {
	for _, pod := range podsOf(plain()) {
		for _, container := range pod.Containers {
			if container.ReadinessProbe == nil || container.LivenessProbe == nil {
				t.Errorf("container %s lacks one", container.Name)
			}
		}
	}
}

func TestGKEGetsNoBindingToEveryone(t *testing.T) {
	for key, document := range render("--kube-version", "v1.33.5-gke.1080000") {
		if bytes.Contains(document, []byte("name: \"system:authenticated\"")) {
			t.Errorf("%s names that group", key)
		}
	}
	for want, r := range map[string]release{
		"system:authenticated": plain(),
		"developers":           render("--kube-version", "v1.33.5-gke.1080000", "--set", "configReaders={developers}"),
	} {
		if subjects := get[rbacv1.RoleBinding](r, "RoleBinding/lull-public").Subjects; len(subjects) != 1 || subjects[0].Name != want {
			t.Errorf("the ConfigMap can be read by %v, want %s", subjects, want)
		}
	}
}

func TestPodsNameOnlyAPriorityClassThatExists(t *testing.T) {
	for want, r := range map[string]release{"lull": plain(), "": render("--set", "priority.enabled=false")} {
		_, rendered := r["PriorityClass/lull"]
		if rendered != (want != "") || slices.ContainsFunc(podsOf(r), func(pod corev1.PodSpec) bool { return pod.PriorityClassName != want }) {
			t.Errorf("want the class %q for all; it is rendered: %t", want, rendered)
		}
	}
}
