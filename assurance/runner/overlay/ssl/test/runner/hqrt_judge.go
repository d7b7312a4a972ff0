// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"errors"
	"fmt"
	"slices"
)

// hqrtVerdict collects the ways in which a connection differs from its outcome.
type hqrtVerdict struct{ faults []error }

func (v *hqrtVerdict) equal(what string, got, want any) {
	if fmt.Sprint(got) != fmt.Sprint(want) {
		v.faults = append(v.faults, fmt.Errorf("%s: got %v, wanted %v", what, got, want))
	}
}

// judge holds the messages of connection i, whoever sent them, and the player's
// own state to the connection's outcome.
func (p *hqrtPlayer) judge(s hqrtScenario, i int) error {
	if p.conn == nil {
		return errors.New("there was no ClientHello")
	}
	var v hqrtVerdict
	connection := s.connections[i]
	held, issued := s.labels(i)

	var hellos []*clientHelloMsg
	var tickets []*newSessionTicketMsg
	var serverHello *serverHelloMsg
	var encrypted encryptedExtensionsMsg
	for _, message := range p.messages {
		var parsed handshakeMessage
		switch raw := message.raw; {
		case raw[0] == typeClientHello:
			hellos = append(hellos, &clientHelloMsg{isDTLS: p.conn.isDTLS})
			parsed = hellos[len(hellos)-1]
		case connection.want.abort != nil || connection.want.group == 0:
			continue
		case raw[0] == typeServerHello && !isRetryRequest(raw):
			serverHello = &serverHelloMsg{isDTLS: p.conn.isDTLS}
			parsed = serverHello
		case raw[0] == typeEncryptedExtensions:
			parsed = &encrypted
		case raw[0] == typeNewSessionTicket:
			tickets = append(tickets, &newSessionTicketMsg{vers: p.conn.vers})
			parsed = tickets[len(tickets)-1]
		default:
			continue
		}
		if !parsed.unmarshal(message.raw) {
			return fmt.Errorf("a %s does not parse", messageTypeToString(message.raw[0]))
		}
	}

	if connection.client.isHonest() && !connection.client.foreign {
		v.judgeClientHellos(hellos, connection, held, i > 0)
	}
	switch {
	case connection.want.abort != nil:
	case connection.want.group == 0:
		v.equal("the version", p.conn.vers.protocolVersion(), VersionTLS12)
	case serverHello == nil:
		return errors.New("there was no ServerHello")
	default:
		v.equal("HelloRetryRequest", len(hellos) > 1, connection.want.retry)
		v.equal("the group", serverHello.keyShare.group, connection.want.group)
		v.equal("resumption", serverHello.hasPSKIdentity, connection.want.resumed)
		v.equal("early data accepted", encrypted.extensions.hasEarlyData, connection.want.early == earlyAccepted)
		v.equal("ECH accepted", p.conn.echAccepted, connection.ech == echAccepted)
		if connection.server.isHonest() && !connection.server.foreign {
			v.judgeServerExtensions(serverHello, tickets, connection)
		}
		if p.isClient && !connection.client.foreign {
			v.judgeKeptTickets(p, connection, issued)
		}
	}
	return errors.Join(v.faults...)
}

func isRetryRequest(raw []byte) bool {
	return raw[0] == typeServerHello && slices.Equal(raw[6:38], tls13HelloRetryRequest)
}

// judgeClientHellos checks H2, H9 and H10. Under ECH, it sees the outer hello.
func (v *hqrtVerdict) judgeClientHellos(hellos []*clientHelloMsg, connection hqrtConnection, held hqrtLabel, hasTicket bool) {
	client, want, first := connection.client, connection.want, hellos[0]
	hybrids := slices.DeleteFunc(slices.Clone(client.groupList()), func(id CurveID) bool { return !isHQRTGroup(id) })
	var extension *hqrtExtension
	if len(hybrids) > 0 && client.policy != HQRTOff && !client.tls12 {
		extension = new(hqrtExtension)
	}
	for _, hello := range hellos {
		v.equal("the extension in ClientHello", hello.hqrt, extension)
	}

	offersTicket := hasTicket && !want.noTicket
	if connection.ech == echUnused {
		v.equal("a ticket in ClientHello", len(first.pskIdentities) > 0 || len(first.sessionTicket) > 0, offersTicket)
	}
	v.equal("early data offered", first.hasEarlyData, want.early.isSent())

	groups, shares := withoutGREASE(first.supportedCurves), withoutGREASE(shareGroups(first))
	if want.compact {
		v.equal("the groups of a compact hello", groups, append(hybrids, CurveX25519))
		v.equal("the shares of a compact hello", shares, []CurveID{CurveX25519})
		return
	}
	if !client.tls12 {
		v.equal("the groups", groups, client.groupList())
	}
	if offersTicket && held.origin != hqrtOriginClassical {
		v.equal("a share for the root group", slices.Contains(shares, held.rootGroup), true)
	}
}

// judgeServerExtensions checks H2, H3, H9 and H14.
func (v *hqrtVerdict) judgeServerExtensions(hello *serverHelloMsg, tickets []*newSessionTicketMsg, connection hqrtConnection) {
	want := connection.want
	var extension *hqrtExtension
	if want.mode != hqrtModeNone {
		extension = &hqrtExtension{body: []byte{byte(want.mode), byte(want.ciphertexts)}}
	}
	v.equal("the extension in ServerHello", hello.hqrt, extension)

	v.equal("tickets sent", len(tickets), want.tickets)
	seen := make(map[string]bool)
	for i, ticket := range tickets {
		v.equal("early_data in a ticket", ticket.maxEarlyDataSize > 0,
			!connection.server.noStore && (want.origin != hqrtOriginClassical || connection.server.classicalEarlyData))
		v.equal("the extension in a ticket", ticket.hqrt != nil, want.mode != hqrtModeNone)
		if ticket.hqrt == nil {
			continue
		}
		var body hqrtTicketExtension
		v.equal("a ticket's extension parses", body.unmarshal(ticket.hqrt.body), true)
		v.equal("the budget sent", hqrtBudget{int(body.hopsLeft), int(body.compactLifetime)}, want.sent)
		v.equal("a ciphertext in a ticket", len(body.ciphertext) > 0, i < want.ciphertexts)
		if len(body.ciphertext) > 0 {
			v.equal("a ciphertext repeats", seen[string(body.ciphertext)], false)
			seen[string(body.ciphertext)] = true
		}
	}
}

// judgeKeptTickets checks H5, H7 and H14 on a Go client. The shim checks its own.
func (v *hqrtVerdict) judgeKeptTickets(p *hqrtPlayer, connection hqrtConnection, issued hqrtLabel) {
	want := connection.want
	v.equal("dk_C held", p.conn.hqrt.kemKey != nil, want.awaitsTicket)
	v.equal("tickets kept", len(p.tickets), want.tickets-want.discarded)
	for _, ticket := range p.tickets {
		label := ticket.hqrt
		v.equal("the origin", label.origin, issued.origin)
		if issued.origin != hqrtOriginClassical {
			v.equal("the root group", label.rootGroup, issued.rootGroup)
		}
		if issued.origin == hqrtOriginHQRT {
			lifetime := int(label.deadline.Sub(p.conn.config.time()).Seconds())
			v.equal("the budget kept", hqrtBudget{int(label.hopsLeft), lifetime}, want.kept)
		}
	}
}

// judgeOwnAbort checks that the player aborted as it had to.
func (p *hqrtPlayer) judgeOwnAbort(abort *hqrtAbort, err error) error {
	if sent, ok := p.sentAlert(err); err == nil || !ok || sent != abort.alert {
		return fmt.Errorf("Go had to abort with %q, but its alert is %q and its error %v", abort.alert, sent, err)
	}
	return nil
}
