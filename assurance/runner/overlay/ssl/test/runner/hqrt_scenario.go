// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"cmp"
	"slices"
)

// A scenario is a chain of connections, and says nothing of who plays which
// side. It runs with the shim as the client, with the shim as the server, and
// with Go on both sides, so that one table of outcomes holds both
// implementations.
type hqrtScenario struct {
	name        string
	connections []hqrtConnection
	// only, if not empty, lists the pairings that can play the scenario.
	only []hqrtPairing
	// protocols, if not empty, lists the transports to which it applies.
	protocols []protocol
	// noCookie leaves out the variants with a cookie.
	noCookie bool
}

type hqrtPairing int

const (
	shimIsClient hqrtPairing = iota
	shimIsServer
	goIsBoth
)

// hqrtConnection describes one connection. The client offers a ticket of the
// connection before.
type hqrtConnection struct {
	client, server hqrtParty
	want           hqrtOutcome
	// wait is the seconds that pass before the connection, and idle those that
	// pass between the client's handshake and its reading of the tickets.
	wait, idle int
	// keepTicket is the index of the ticket for the next connection. With
	// keepSpentTicket, the one offered in this connection is kept instead.
	keepTicket      int
	keepSpentTicket bool
	// suite is the cipher suite, by default TLS_AES_128_GCM_SHA256.
	suite uint16
	ech   echUse
	// cookie makes the server ask for a cookie, and grease makes the client
	// send GREASE values and the shim's callbacks asynchronous. A scenario
	// that sets cookie itself runs only in the variants that have one.
	cookie, grease bool
	// cookieDelay is the seconds between the hellos, on the clock of a shim server.
	cookieDelay int
	// A Go client's datagrams take this path, if not nil, and serverIdle is the
	// seconds that pass at a shim server once it has read Finished.
	path       func() datagramPath
	serverIdle int
	reply      earlyReply
}

type echUse int

const (
	echUnused echUse = iota
	echAccepted
	echRejected
)

// hqrtParty describes one side. What is nil or zero has its default.
type hqrtParty struct {
	policy                              HQRTPolicy
	groups, shares                      []CurveID
	hops, lifetime, tickets, kemTickets *int
	classicalEarlyData, refuseClassical bool
	tls12                               bool
	// newTicketKey makes a server forget the key of its earlier tickets.
	newTicketKey bool
	// noStore leaves the shim without a store, so its tickets are stateless.
	noStore bool

	// Only Go can play a party with one of these. A foreign party is
	// upstream's runner, which has never heard of HQRT.
	foreign bool
	bugs    *HQRTBugs
	edit    func(*Config)
}

func (p hqrtParty) isHonest() bool {
	return p.bugs == nil && p.edit == nil
}

func (p hqrtParty) groupList() []CurveID {
	if p.groups == nil {
		return []CurveID{CurveX25519MLKEM768, CurveX25519}
	}
	return p.groups
}

func withGroups(groups ...CurveID) hqrtParty { return hqrtParty{groups: groups} }
func withPolicy(p HQRTPolicy) hqrtParty      { return hqrtParty{policy: p} }
func withBugs(bugs HQRTBugs) hqrtParty       { return hqrtParty{bugs: &bugs} }

func choosing(group CurveID, mode hqrtMode, resume bool) hqrtParty {
	return withBugs(HQRTBugs{Choose: &hqrtChoice{group, mode, resume}})
}

type earlyDataFate int

const (
	// earlyUnwanted means that the client has no early data.
	earlyUnwanted earlyDataFate = iota
	// earlyWithheld means that it has some, but must not send it.
	earlyWithheld
	earlyRefused
	earlyAccepted
)

func (f earlyDataFate) isSent() bool { return f >= earlyRefused }

type hqrtBudget struct{ hops, lifetime int }

var freshBudget = hqrtBudget{32, 8 * 3600}

// hqrtOutcome is what the specification says must come of a connection.
type hqrtOutcome struct {
	// noTicket means that the client must not offer the ticket that it has.
	noTicket, compact bool
	early             earlyDataFate
	// refusal is the reason that a shim server gives for refusing early data.
	refusal string

	retry, resumed bool
	group          CurveID
	mode           hqrtMode

	// Of the tickets, the first few have ciphertexts. The server sends one
	// budget in them, and the client keeps another.
	origin               hqrtOrigin
	tickets, ciphertexts int
	sent, kept           hqrtBudget
	// discarded counts the tickets that the client drops, and awaitsTicket
	// means that it still holds dk_C after the last one (H5).
	discarded    int
	awaitsTicket bool

	abort *hqrtAbort
}

type hqrtAbort struct {
	byClient bool
	alert    alert
	// failure is the shim's ssl_hqrt_failure_t, if it matters.
	failure string
}

var (
	fullKEM = hqrtOutcome{
		group: CurveX25519MLKEM768, mode: hqrtModeKEM, origin: hqrtOriginHQRT,
		tickets: 2, ciphertexts: 2, sent: freshBudget, kept: freshBudget,
	}
	rekeyed       = fullKEM.resuming().issuing(1, 1)
	fullPQ        = hqrtOutcome{group: CurveX25519MLKEM768, origin: hqrtOriginPQ, tickets: 2}
	fullClassical = hqrtOutcome{group: CurveX25519, tickets: 2}
	fullTLS12     = hqrtOutcome{}
)

func inherited(hops, lifetime int) hqrtOutcome {
	return hqrtOutcome{
		compact: true, resumed: true, group: CurveX25519, mode: hqrtModeInherit, origin: hqrtOriginHQRT, tickets: 1,
	}.budget(hops, lifetime)
}

func clientAborts(a alert, failure string) hqrtOutcome {
	return hqrtOutcome{abort: &hqrtAbort{true, a, failure}}
}

func serverAborts(a alert, failure string) hqrtOutcome {
	return hqrtOutcome{abort: &hqrtAbort{false, a, failure}}
}

func (o hqrtOutcome) on(group CurveID) hqrtOutcome { o.group = group; return o }
func (o hqrtOutcome) afterRetry() hqrtOutcome      { o.retry = true; return o }
func (o hqrtOutcome) fromCompact() hqrtOutcome     { o.compact = true; return o }
func (o hqrtOutcome) withoutTicket() hqrtOutcome   { o.noTicket = true; return o }

func (o hqrtOutcome) resuming() hqrtOutcome {
	o.resumed, o.tickets = true, 1
	return o
}

func (o hqrtOutcome) with(fate earlyDataFate) hqrtOutcome {
	o.early = fate
	return o
}

func (o hqrtOutcome) refusing(reason string) hqrtOutcome {
	o.early, o.refusal = earlyRefused, reason
	return o
}

func (o hqrtOutcome) issuing(tickets, ciphertexts int) hqrtOutcome {
	o.tickets, o.ciphertexts = tickets, ciphertexts
	return o
}

func (o hqrtOutcome) budget(hops, lifetime int) hqrtOutcome {
	o.sent = hqrtBudget{hops, lifetime}
	return o.keeping(hops, lifetime)
}

func (o hqrtOutcome) keeping(hops, lifetime int) hqrtOutcome {
	o.kept = hqrtBudget{hops, lifetime}
	return o
}

func chain(name string, connections ...hqrtConnection) hqrtScenario {
	return hqrtScenario{name: name, connections: connections}
}

func (s hqrtScenario) playedBy(pairings ...hqrtPairing) hqrtScenario {
	s.only = pairings
	return s
}

func (s hqrtScenario) over(protocols ...protocol) hqrtScenario {
	s.protocols = protocols
	return s
}

func (s hqrtScenario) withoutCookie() hqrtScenario {
	s.noCookie = true
	return s
}

func (s hqrtScenario) has(test func(hqrtConnection) bool) bool {
	return slices.ContainsFunc(s.connections, test)
}

// labels returns the label of the ticket that the client has before connection
// i, and of those that it gets in that connection. They have no budget.
func (s hqrtScenario) labels(i int) (held, issued hqrtLabel) {
	for j, connection := range s.connections[:i+1] {
		issued = hqrtLabel{origin: connection.want.origin, rootGroup: connection.want.group}
		if connection.want.mode == hqrtModeInherit {
			issued.rootGroup = held.rootGroup
		}
		if j < i && !connection.keepSpentTicket {
			held = issued
		}
	}
	return held, issued
}

// hqrtVariant is a transport, and a change that must not alter the outcome
// beyond what the specification says.
type hqrtVariant struct {
	name                string
	protocol            protocol
	cookie, grease, ech bool
}

var hqrtVariants = []hqrtVariant{
	{name: "TLS", protocol: tls},
	{name: "QUIC", protocol: quic},
	{name: "DTLS", protocol: dtls},
	{name: "TLS-Cookie", protocol: tls, cookie: true},
	{name: "DTLS-Cookie", protocol: dtls, cookie: true},
	{name: "TLS-GREASE-Async", protocol: tls, grease: true},
	{name: "QUIC-ECH", protocol: quic, ech: true},
}

// in returns the scenario as it goes in a variant, if the pairing can play that.
func (s hqrtScenario) in(variant hqrtVariant, pairing hqrtPairing) (hqrtScenario, bool) {
	tls12 := s.has(func(v hqrtConnection) bool { return v.client.tls12 || v.server.tls12 })
	ech := s.has(func(v hqrtConnection) bool { return v.ech != echUnused })
	needsGo := s.has(func(v hqrtConnection) bool {
		shim := v.party(pairing == shimIsClient)
		return shim.foreign || !shim.isHonest()
	})
	switch {
	case len(s.only) > 0 && !slices.Contains(s.only, pairing),
		len(s.protocols) > 0 && !slices.Contains(s.protocols, variant.protocol),
		pairing != goIsBoth && needsGo,
		variant.cookie && s.noCookie,
		!variant.cookie && s.has(func(v hqrtConnection) bool { return v.cookie }),
		tls12 && (variant.protocol == quic || variant.cookie),
		ech && (variant.grease || variant.ech),
		// ECH rules out compact hellos (H10), so it has scenarios of its own.
		variant.ech && len(s.connections) > 1,
		// Upstream's Go server refuses the inner hello of upstream's Go client.
		variant.ech && pairing == goIsBoth && s.connections[0].client.foreign,
		// libssl's server sends cookies only in DTLS, and there not with ECH.
		variant.cookie && pairing == shimIsServer && (variant.protocol != dtls || ech),
		// There it leaves the ticket for the second hello, and so never inherits.
		// hqrtCookieScenarios has what it does instead.
		variant.cookie && pairing == shimIsServer && s.has(func(v hqrtConnection) bool { return v.want.mode == hqrtModeInherit }):
		return s, false
	}

	s.name += "-" + variant.name
	s.connections = slices.Clone(s.connections)
	for i := range s.connections {
		connection := &s.connections[i]
		connection.suite = cmp.Or(connection.suite, TLS_AES_128_GCM_SHA256)
		connection.cookie, connection.grease = variant.cookie, variant.grease
		if variant.ech {
			connection.ech = echAccepted
		}
		if variant.cookie {
			connection.want.retry = true
			if connection.want.early.isSent() {
				connection.want = connection.want.refusing("")
			}
		}
	}
	return s, true
}

func (v hqrtConnection) party(isClient bool) hqrtParty {
	if isClient {
		return v.client
	}
	return v.server
}
