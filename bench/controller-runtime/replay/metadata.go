// The lists and gets of metadata with which a cache is checked against its server.

package main

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *cluster) serveMetadata(w http.ResponseWriter, r *http.Request) {
	name, isGet := r.PathValue("name"), r.PathValue("name") != ""
	if !isGet {
		name = strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	}
	list := c.metadata(r.PathValue("namespace"), name)
	switch {
	case !isGet:
		serveJSON(w, http.StatusOK, list)
	case len(list.Items) > 0:
		serveJSON(w, http.StatusOK, list.Items[0])
	default:
		serveStatus(w, apierrors.NewNotFound(corev1.Resource("pods"), name))
	}
}

// An empty namespace or name stands for any.
func (c *cluster) metadata(namespace, name string) (list metav1.PartialObjectMetadataList) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	list.ResourceVersion = strconv.Itoa(c.version)
	for i := range c.pods {
		pod := &c.pods[i]
		if (namespace == "" || pod.Namespace == namespace) && (name == "" || pod.Name == name) {
			identity := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: identity})
		}
	}
	return list
}

func serveStatus(w http.ResponseWriter, problem *apierrors.StatusError) {
	status := problem.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	serveJSON(w, int(status.Code), status)
}

func serveJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	// A client that hangs up asks again.
	_ = json.NewEncoder(w).Encode(body)
}
