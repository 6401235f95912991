// An API server for pods only: `replay FOLDER`. It records the pods of the real server that KUBECONFIG names,
// and serves copies of them as a streaming list, with the certificate in FOLDER. Every other request goes to
// the real server.
//
// It prints its URL, and then answers each line with one line:
//
//	copies N     holds N copies of each pod from now on, and answers as identities does
//	churn N      sends N events to the open watch, and names the last: NAMESPACE NAME VERSION
//	identities   the checksum of the names, uids and versions
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: replay FOLDER")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(folder string) error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	recorded, err := corev1client.NewForConfigOrDie(config).Pods("").List(context.Background(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	upstream, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	pods := &cluster{recorded: recorded.Items, churns: make(chan int), churned: make(chan string)}
	http.Handle("/", proxy)
	for _, path := range []string{"pods", "namespaces/{namespace}/pods", "namespaces/{namespace}/pods/{name}"} {
		http.Handle("/api/v1/"+path, pods)
	}
	go func() {
		log.Fatal(http.ServeTLS(listener, nil, filepath.Join(folder, "serving.crt"), filepath.Join(folder, "serving.key")))
	}()
	fmt.Printf("https://%s\n", listener.Addr())

	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		command, argument, _ := strings.Cut(lines.Text(), " ")
		count, _ := strconv.Atoi(argument)
		switch {
		case command == "copies" && count > 0:
			pods.fill(count)
			fmt.Println(pods.identities())
		case command == "churn" && count > 0:
			pods.churns <- count
			fmt.Println(<-pods.churned)
		case command == "identities":
			fmt.Println(pods.identities())
		default:
			return fmt.Errorf("unknown command %q", lines.Text())
		}
	}
	return lines.Err()
}
