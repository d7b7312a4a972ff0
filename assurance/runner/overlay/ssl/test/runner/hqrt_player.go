// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"errors"
	"net"
	"sync"
	"time"
)

const hqrtHostName = "hqrt.example"

var (
	hqrtEpoch     = time.Unix(1_800_000_000, 0)
	hqrtEarlyData = []byte(shimInitialWrite)
	hqrtECHConfig = sync.OnceValue(func() ServerECHConfig {
		return generateServerECHConfig(&ECHConfig{ConfigID: 42})
	})
)

// hqrtPlayer is Go playing one side through the connections of a scenario.
type hqrtPlayer struct {
	isClient  bool
	protocol  protocol
	now       time.Time
	ticketKey [32]byte
	held      *ClientSessionState

	// These describe the present connection.
	conn     *Conn
	messages []hqrtMessage
	tickets  []*ClientSessionState
}

type hqrtMessage struct {
	fromClient bool
	raw        []byte
}

func newHQRTPlayer(isClient bool, protocol protocol) *hqrtPlayer {
	return &hqrtPlayer{isClient: isClient, protocol: protocol, now: hqrtEpoch}
}

// Get and Put make a player its own ClientSessionCache.
func (p *hqrtPlayer) Get(string) (*ClientSessionState, bool) { return p.held, p.held != nil }

func (p *hqrtPlayer) Put(_ string, ticket *ClientSessionState) {
	p.tickets = append(p.tickets, ticket)
}

// begin starts a connection, and returns base with the settings for it.
func (p *hqrtPlayer) begin(connection hqrtConnection, base Config) *Config {
	p.conn, p.messages, p.tickets = nil, nil, nil
	p.now = p.now.Add(seconds(connection.wait))
	party := connection.party(p.isClient)

	config := &base
	config.Time = func() time.Time {
		if p.isClient && p.conn != nil && p.conn.handshakeComplete {
			return p.now.Add(seconds(connection.idle))
		}
		return p.now
	}
	config.Bugs.ObserveHandshakeMessage = func(c *Conn, sent bool, raw []byte) {
		p.conn = c
		p.messages = append(p.messages, hqrtMessage{sent == p.isClient, raw})
	}
	config.CipherSuites = []uint16{connection.suite, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	config.CurvePreferences, config.DefaultCurves = party.groupList(), party.shares
	if party.tls12 {
		config.MaxVersion = VersionTLS12
	}
	if !party.foreign {
		config.HQRT = party.hqrtConfig()
		config.HQRT.GREASE = connection.grease
	}
	if party.bugs != nil {
		config.Bugs.HQRT = *party.bugs
	}
	if p.isClient {
		p.configureClient(connection, config)
	} else {
		p.configureServer(connection, config)
	}
	if party.edit != nil {
		party.edit(config)
	}
	return config
}

func (p *hqrtPlayer) configureClient(connection hqrtConnection, config *Config) {
	config.ServerName = hqrtHostName
	config.InsecureSkipVerify = true
	config.ClientSessionCache = p
	config.Bugs.NoHalfRTTTickets = true
	config.Bugs.ExpectEarlyDataAccepted = connection.want.early == earlyAccepted
	if connection.want.early != earlyUnwanted {
		config.Bugs.SendEarlyData = [][]byte{hqrtEarlyData}
	}
	if connection.ech != echUnused {
		config.ClientECHConfig = hqrtECHConfig().ECHConfig
	}
	if p.protocol == dtls {
		config.Bugs.SendClientHelloSessionID = []byte{}
	}
}

func (p *hqrtPlayer) configureServer(connection hqrtConnection, config *Config) {
	if connection.server.newTicketKey {
		p.ticketKey[0]++
	}
	config.SessionTicketKey = new(p.ticketKey)
	config.MaxEarlyDataSize = 16384
	config.DTLSEarlyData = true
	if connection.want.early == earlyAccepted {
		config.Bugs.ExpectEarlyData = [][]byte{hqrtEarlyData}
	}
	if connection.ech == echAccepted {
		config.ServerECHConfigs = []ServerECHConfig{hqrtECHConfig()}
	}
	if connection.cookie {
		config.Bugs.SendHelloRetryRequestCookie = []byte("cookie")
	}
}

// end leaves the player with the ticket and the time for the next connection.
func (p *hqrtPlayer) end(connection hqrtConnection) {
	p.now = p.now.Add(seconds(connection.idle))
	if !connection.keepSpentTicket {
		p.held = nil
		if connection.keepTicket < len(p.tickets) {
			p.held = p.tickets[connection.keepTicket]
		}
	}
}

func (p hqrtParty) hqrtConfig() *HQRTConfig {
	config := defaultHQRTConfig()
	config.Policy = p.policy
	config.ClassicalEarlyData, config.RefuseClassical = p.classicalEarlyData, p.refuseClassical
	if p.hops != nil {
		config.MaxHops = uint16(*p.hops)
	}
	if p.lifetime != nil {
		config.MaxLifetime = seconds(*p.lifetime)
	}
	if p.tickets != nil {
		config.FullTickets, config.ResumptionTickets = *p.tickets, *p.tickets
	}
	if p.kemTickets != nil {
		config.KEMTickets = *p.kemTickets
	}
	return config
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// sentAlert returns the fatal alert with which the player aborted, if it did.
func (p *hqrtPlayer) sentAlert(err error) (alert, bool) {
	// Upstream's server refuses a binder without an alert.
	if err != nil && err.Error() == "tls: PSK binder does not verify" {
		return alertDecryptError, true
	}
	if p.conn == nil {
		return 0, false
	}
	return alertIn(p.conn.out.err, "local error")
}

func alertIn(err error, op string) (alert, bool) {
	if opError, ok := errors.AsType[*net.OpError](err); ok && opError.Op == op {
		a, ok := opError.Err.(alert)
		return a, ok
	}
	return 0, false
}
