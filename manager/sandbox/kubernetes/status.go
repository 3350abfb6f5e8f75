package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// hopeless are the reasons for a container's wait that more waiting seldom cures.
var hopeless = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}

func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// exitOf gives the status of the container whose end is the sandbox's, or nil.
// It is known a while before the pod's phase says so.
func exitOf(pod *corev1.Pod) *corev1.ContainerStatus {
	for _, container := range containersOf(pod) {
		if exit := container.State.Terminated; exit != nil && (container.Name == sandboxContainer || container.Name == installContainer && exit.ExitCode != 0) {
			return &container
		}
	}
	return nil
}

// runs reports whether a pod, which may be nil, is starting or running.
func runs(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && exitOf(pod) == nil &&
		pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// crashed is false for a pod that the cluster ended, which gives a reason such as Evicted.
func crashed(pod *corev1.Pod) bool {
	if pod == nil || pod.DeletionTimestamp != nil || pod.Status.Reason != "" {
		return false
	}
	exit := exitOf(pod)
	return exit != nil && exit.State.Terminated.ExitCode != 0
}

// failureOf says why a pod's node will never answer, or is nil while it may.
func failureOf(pod *corev1.Pod) error {
	if pod == nil || pod.DeletionTimestamp != nil {
		return errors.New("the pod was deleted")
	}
	if container := exitOf(pod); container != nil && pod.Status.Reason == "" {
		exit := container.State.Terminated
		return fmt.Errorf("the container %s ended with status %d (%s)", container.Name, exit.ExitCode, strings.TrimSpace(exit.Reason+" "+exit.Message))
	}
	if !runs(pod) {
		return fmt.Errorf("the pod ended: %s: %s", pod.Status.Reason, pod.Status.Message)
	}
	for _, container := range containersOf(pod) {
		if wait := container.State.Waiting; wait != nil && slices.Contains(hopeless, wait.Reason) {
			return fmt.Errorf("the image %s cannot be run: %s: %s", container.Image, wait.Reason, wait.Message)
		}
	}
	return nil
}

// lackOfRoom is the scheduler's reason for placing a pod nowhere, or "". A pod
// that waits for its volume, or for others to make way, is on its way.
func lackOfRoom(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable &&
			pod.Status.NominatedNodeName == "" && !strings.Contains(strings.ToLower(condition.Message), "persistentvolumeclaim") {
			return condition.Message
		}
	}
	return ""
}

// Log implements sandbox.Runtime. For a node that has printed nothing it gives
// the cluster's last word on the claim and on the pod, which says what they wait for.
func (r *Runtime) Log(ctx context.Context, id string) string {
	for _, container := range []string{sandboxContainer, installContainer} {
		printed, err := r.api.request("GET", pods).Name(r.name(id)).SubResource("log").
			Param("container", container).Param("tailLines", "20").Param("limitBytes", "8192").DoRaw(ctx)
		if log := strings.TrimSpace(string(printed)); err == nil && log != "" {
			return log
		}
	}
	var events corev1.EventList
	_ = r.api.request("GET", "events").Param("fieldSelector", "involvedObject.name="+r.name(id)).Do(ctx).Into(&events)
	var lines []string
	for _, kind := range []string{"PersistentVolumeClaim", "Pod"} {
		// An event's name ends in its time, and the list is sorted by name.
		for _, event := range slices.Backward(events.Items) {
			if event.InvolvedObject.Kind == kind {
				lines = append(lines, kind+": "+event.Message)
				break
			}
		}
	}
	return strings.Join(lines, "\n")
}
