package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/protocol"
)

// VolumeName is the name of LullVolume.
const VolumeName = "lull"

// LullContainer runs one of Lull's programs with no privilege, and mounts LullVolume. It is ready while protocol.ReadyPort is
// open.
func LullContainer(name, command, image string, pull corev1.PullPolicy, config string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: pull, Command: []string{command},
		Env: []corev1.EnvVar{
			{Name: protocol.EnvConfig, Value: config},
			FromField(protocol.EnvPodName, "metadata.name"),
			FromField(protocol.EnvPodUID, "metadata.uid"),
			FromField(protocol.EnvNamespace, "metadata.namespace"),
		},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(protocol.ReadyPort)}},
			// A closed port refuses at once. Only a stalled node times out, and that must not take the app out of its Services.
			PeriodSeconds: 1, FailureThreshold: 1, TimeoutSeconds: 30,
		},
		VolumeMounts: []corev1.VolumeMount{{Name: VolumeName, MountPath: protocol.MountPath, ReadOnly: true}},
		// No UID is named, so the pod's own or OpenShift's applies, and else the image's.
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// FromField is a variable that holds one of the pod's fields.
func FromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

// LullVolume holds the pod's token for the controller, and the controller's address and CA.
func LullVolume() corev1.Volume {
	mirror := func(file, annotation string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{
			Path:     file,
			FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotation + "']"},
		}
	}
	return corev1.Volume{Name: VolumeName, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(int32(0o444)), // the container's UID is not known here
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: api.TokenAudience, Path: protocol.TokenFile,
				ExpirationSeconds: new(int64(3600))}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				mirror(protocol.CAFile, api.ControllerCA), mirror(protocol.ControllerFile, api.ControllerAddress),
			}}},
		},
	}}}
}
