package kubernetes

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	pods   = "pods"
	claims = "persistentvolumeclaims"

	// requestTimeout turns an API server that hangs into an error.
	requestTimeout = 10 * time.Second
	createAttempts = 5
)

// api is the core group's objects in one namespace. client-go's typed clients
// would link the types of every other group too.
type api struct {
	client    *rest.RESTClient
	namespace string
}

func connect(settings Settings) (api, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = settings.Kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return api{}, fmt.Errorf("no cluster is set: run the manager in a pod with a service account, or set kubernetes.kubeconfig or %s", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return api{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return api{}, err
	}
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.ContentType, config.UserAgent = runtime.ContentTypeProtobuf, "toolserver"
	// The server shares out its capacity. The client's own limit is five requests a second.
	config.QPS = -1
	client, err := rest.RESTClientFor(config)
	return api{client, settings.Namespace}, err
}

func (a api) request(verb, resource string) *rest.Request {
	return a.client.Verb(verb).Namespace(a.namespace).Resource(resource).Timeout(requestTimeout)
}

// get gives nil for an object that does not exist.
func get[T any, Object interface {
	*T
	runtime.Object
}](ctx context.Context, a api, resource, name string) (Object, error) {
	object := Object(new(T))
	// A caller that can do without the answer should not wait through the client's retries.
	if err := a.request("GET", resource).Name(name).MaxRetries(0).Do(ctx).Into(object); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("asking the API server: %w", err)
	}
	return object, nil
}

func (a api) create(ctx context.Context, resource string, object runtime.Object) (err error) {
	for range createAttempts {
		// A conflict is a lost race to count the object in a quota.
		if err = a.request("POST", resource).Body(object).Do(ctx).Error(); !apierrors.IsConflict(err) {
			break
		}
	}
	return err
}

// remove succeeds when the object is gone, or is not the one that options name.
func (a api) remove(ctx context.Context, resource, name string, options metav1.DeleteOptions) error {
	err := a.request("DELETE", resource).Name(name).Body(&options).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) || options.Preconditions != nil && apierrors.IsConflict(err) {
		return nil
	}
	return fmt.Errorf("deleting %s/%s: %w", resource, name, err)
}
