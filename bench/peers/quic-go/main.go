// Command quic-go-load loads an HTTP/3 server with a client that shares no code with it.
//
// It prints its counts as one JSON object. It exits with 1 at the first request that fails, and at
// the first connection that is not what was asked for.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// job is what the clients share.
type job struct {
	address *net.UDPAddr
	tls     *tls.Config
	request *http.Request
	size    int64

	remaining atomic.Int64
	answered  atomic.Int64
	sentEarly atomic.Int64
}

// take reserves one of the remaining requests.
func (j *job) take() bool { return j.remaining.Add(-1) >= 0 }

func main() {
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "quic-go-load: %q\n", err)
		os.Exit(1)
	}
}

func run() error {
	address := flag.String("address", "", "the server's `IP:PORT`")
	url := flag.String("url", "", "what each request asks for")
	caFile := flag.String("cacert", "", "the `file` of trusted certificates")
	size := flag.Int64("size", 0, "the bytes that each response must have")
	requests := flag.Int64("requests", 1, "requests in all")
	clients := flag.Int("clients", 1, "clients that run at a time, each with its own socket")
	resume := flag.Bool("resume", false, "make a 0-RTT connection for each request")
	timeout := flag.Duration("timeout", time.Minute, "for the whole run")
	version := flag.Bool("version", false, "print the version of quic-go")
	flag.Parse()
	if *version {
		return printVersion()
	}
	if *address == "" || *url == "" || *caFile == "" || *requests < 1 || *clients < 1 {
		return errors.New("give -address, -url, -cacert, and counts above 0; see -help")
	}

	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()
	j, err := newJob(ctx, *address, *url, *caFile)
	if err != nil {
		return err
	}
	j.size = *size
	j.remaining.Store(*requests)

	outcomes := make(chan error, *clients)
	for range *clients {
		go func() { outcomes <- runClient(j, *resume) }()
	}
	for range *clients {
		if err := <-outcomes; err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]int64{
		"requests":   j.answered.Load(),
		"sent_early": j.sentEarly.Load(),
	})
}

func newJob(ctx context.Context, address, url, caFile string) (*job, error) {
	server, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		RootCAs:          x509.NewCertPool(),
		ServerName:       request.URL.Hostname(),
		NextProtos:       []string{"h3"},
		CurvePreferences: []tls.CurveID{tls.X25519MLKEM768, tls.X25519},
	}
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s has no certificate", caFile)
	}
	return &job{address: server, tls: config, request: request}, nil
}

func printVersion() error {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/quic-go/quic-go" {
				_, err := fmt.Println("quic-go", module.Version)
				return err
			}
		}
	}
	return errors.New("this build does not record its modules")
}
