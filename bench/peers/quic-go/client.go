package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// The windows start at quic-go's maximum, so that a download does not wait for them to grow.
var quicConfig = &quic.Config{
	InitialStreamReceiveWindow:     6 << 20,
	InitialConnectionReceiveWindow: 15 << 20,
}

// ticketSlot holds a client's newest ticket, and gives it out once.
type ticketSlot struct {
	ticket atomic.Pointer[tls.ClientSessionState]
	filled chan struct{}
}

func (s *ticketSlot) Get(string) (*tls.ClientSessionState, bool) {
	ticket := s.ticket.Swap(nil)
	return ticket, ticket != nil
}

func (s *ticketSlot) Put(_ string, ticket *tls.ClientSessionState) {
	s.ticket.Store(ticket)
	select {
	case s.filled <- struct{}{}:
	default:
	}
}

func (s *ticketSlot) wait(ctx context.Context, conn *quic.Conn) error {
	for s.ticket.Load() == nil {
		select {
		case <-s.filled:
		case <-conn.Context().Done():
			return fmt.Errorf("no ticket came: %w", context.Cause(conn.Context()))
		case <-ctx.Done():
			return errors.New("no ticket came in time")
		}
	}
	return nil
}

type client struct {
	*job
	transport *quic.Transport
	config    *tls.Config
	tickets   *ticketSlot
}

func runClient(j *job, resume bool) error {
	socket, err := net.ListenUDP("udp", nil)
	if err != nil {
		return err
	}
	defer socket.Close()
	c := client{j, &quic.Transport{Conn: socket}, j.tls.Clone(), &ticketSlot{filled: make(chan struct{}, 1)}}
	defer c.transport.Close()
	c.config.ClientSessionCache = c.tickets
	if !resume {
		return c.connect(c.requestAll)
	}
	// The first connection only fetches a ticket.
	err = c.connect(func(conn *quic.Conn, h3 *http3.ClientConn) error {
		if err := c.get(h3, c.request); err != nil {
			return err
		}
		return c.tickets.wait(c.request.Context(), conn)
	})
	for err == nil && c.take() {
		err = c.connect(c.requestEarly)
	}
	return err
}

// connect runs work on a new connection, which must have used the hybrid group.
func (c client) connect(work func(*quic.Conn, *http3.ClientConn) error) error {
	conn, err := c.transport.DialEarly(c.request.Context(), c.address, c.config, quicConfig)
	if err != nil {
		return err
	}
	defer conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
	if err := work(conn, (&http3.Transport{DisableCompression: true}).NewClientConn(conn)); err != nil {
		return err
	}
	if group := conn.ConnectionState().TLS.CurveID; group != tls.X25519MLKEM768 {
		return fmt.Errorf("the key exchange was %v", group)
	}
	return nil
}

func (c client) requestAll(_ *quic.Conn, h3 *http3.ClientConn) error {
	for c.take() {
		if err := c.get(h3, c.request); err != nil {
			return err
		}
		c.answered.Add(1)
	}
	return nil
}

func (c client) requestEarly(conn *quic.Conn, h3 *http3.ClientConn) error {
	// On loopback the handshake sometimes ends before the request is written.
	trace := &httptrace.ClientTrace{WroteHeaders: func() {
		select {
		case <-conn.HandshakeComplete():
		default:
			c.sentEarly.Add(1)
		}
	}}
	request := c.request.WithContext(httptrace.WithClientTrace(c.request.Context(), trace))
	request.Method = http3.MethodGet0RTT
	if err := c.get(h3, request); err != nil {
		return err
	}
	if err := c.tickets.wait(c.request.Context(), conn); err != nil {
		return err
	}
	if !conn.ConnectionState().Used0RTT {
		return errors.New("a connection was not 0-RTT")
	}
	c.answered.Add(1)
	return nil
}

func (c client) get(h3 *http3.ClientConn, request *http.Request) error {
	response, err := h3.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	received, err := io.Copy(io.Discard, response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("the status was %d", response.StatusCode)
	case received != c.size:
		return fmt.Errorf("a response had %d bytes, not %d", received, c.size)
	}
	return nil
}
