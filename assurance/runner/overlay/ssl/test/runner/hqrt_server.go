// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"slices"
	"strings"
	"time"
)

// hqrtChoice is the result of H11. The group is zero if there is none in common.
type hqrtChoice struct {
	group  CurveID
	mode   hqrtMode
	resume bool
}

// hqrtChoose takes steps 2 to 4 of H11, with the ticket that step 1 left, if any.
func (hs *serverHandshakeState) hqrtChoose(ticket *hqrtLabel) hqrtChoice {
	config, hello := hs.c.config, hs.clientHello
	if config.Bugs.HQRT.Choose != nil {
		return *config.Bugs.HQRT.Choose
	}
	shares := withoutGREASE(shareGroups(hello))
	if ticket != nil && ticket.origin == hqrtOriginHQRT &&
		min(ticket.hopsLeft, config.HQRT.MaxHops) > 0 &&
		config.time().Before(ticket.deadline) &&
		slices.Equal(shares, []CurveID{CurveX25519}) {
		return hqrtChoice{CurveX25519, hqrtModeInherit, true}
	}

	// The ranking is that of H8. The client's order breaks a tie.
	bothUseIt := hello.hqrt != nil && config.HQRT.Policy != HQRTOff
	var choice hqrtChoice
	bestRank := -1
	for _, id := range hello.supportedCurves {
		rank := 0
		for _, merit := range []bool{bothUseIt && isHQRTGroup(id), hqrtIsPQ(id), slices.Contains(shares, id)} {
			rank *= 2
			if merit {
				rank++
			}
		}
		if rank > bestRank && slices.Contains(config.curvePreferences(), id) {
			choice.group, bestRank = id, rank
		}
	}
	if bothUseIt && isHQRTGroup(choice.group) {
		choice.mode = hqrtModeKEM
	}

	choice.resume = ticket != nil &&
		!(ticket.origin == hqrtOriginHQRT && choice.mode == hqrtModeNone) &&
		!(ticket.origin == hqrtOriginClassical && hqrtIsPQ(choice.group))
	return choice
}

func shareGroups(hello *clientHelloMsg) []CurveID {
	var groups []CurveID
	for _, share := range hello.keyShares {
		groups = append(groups, share.group)
	}
	return groups
}

func withoutGREASE(groups []CurveID) []CurveID {
	return slices.DeleteFunc(slices.Clone(groups), func(id CurveID) bool { return isGREASEValue(uint16(id)) })
}

// hqrtResumes is H11's verdict on a ticket that opened and has not expired.
func (hs *serverHandshakeState) hqrtResumes(session *sessionState) bool {
	c, config := hs.c, hs.c.config
	if config.HQRT == nil {
		return true
	}
	ticket := session.hqrt
	if ticket == nil {
		ticket = &hqrtSealedState{serverName: []byte(c.serverName)}
	}
	passesStepOne := session.cipherSuite.id == hs.suite.id &&
		config.HQRT.resumes(ticket.origin) &&
		strings.EqualFold(string(ticket.serverName), c.serverName) &&
		(ticket.origin == hqrtOriginClassical || slices.Contains(config.curvePreferences(), ticket.rootGroup)) &&
		(ticket.origin != hqrtOriginHQRT || hs.clientHello.hqrt != nil)
	if !passesStepOne && config.Bugs.HQRT.Choose == nil || !hs.hqrtChoose(&ticket.hqrtLabel).resume {
		return false
	}
	c.hqrt.resumed = &ticket.hqrtLabel
	return true
}

// hqrtSelectGroup settles the group and mode on the first ClientHello, applies
// the policy, and writes the extension into the messages that are to have it.
func (hs *serverHandshakeState) hqrtSelectGroup(retry *helloRetryRequestMsg, encrypted *serverExtensions) (CurveID, error) {
	c, s, bugs := hs.c, &hs.c.hqrt, &hs.c.config.Bugs.HQRT
	choice := hs.hqrtChoose(s.resumed)
	s.group, s.mode = choice.group, choice.mode
	if bugs.Choose == nil && s.group != 0 {
		if err := c.hqrtApplyPolicy(); err != nil {
			return 0, err
		}
	}

	if s.mode == hqrtModeKEM {
		s.kemTickets = min(c.hqrtTicketCount(), c.config.HQRT.KEMTickets)
	}
	body := []byte{byte(s.mode), byte(s.kemTickets)}
	if bugs.AnnounceKEMTickets != nil {
		body[1] = *bugs.AnnounceKEMTickets
	}
	if bugs.ServerHelloBody != nil {
		body = bugs.ServerHelloBody
	}
	extension := &hqrtExtension{body: body, duplicate: bugs.DuplicateInServerHello}
	if s.mode != hqrtModeNone || bugs.ServerHelloBody != nil {
		hs.hello.hqrt = extension
	}
	if bugs.SendInRetryRequest {
		retry.hqrt = extension
	}
	if bugs.SendInEncryptedExtensions {
		encrypted.hqrt = extension
	}
	return s.group, nil
}

// hqrtAnswerTLS12 applies the policy to a client that lacks TLS 1.3.
func (hs *serverHandshakeState) hqrtAnswerTLS12() error {
	if hs.c.config.Bugs.HQRT.SendInTLS12ServerHello {
		hs.hello.extensions.hqrt = &hqrtExtension{body: []byte{byte(hqrtModeKEM), 0}}
	}
	if hs.c.config.HQRT == nil {
		return nil
	}
	return hs.c.hqrtApplyPolicy()
}

// hqrtAllowsEarlyData is the server's check of H9 when early data comes.
func (c *Conn) hqrtAllowsEarlyData() bool {
	return c.hqrt.resumed == nil || c.config.HQRT.allowsEarlyData(c.hqrt.resumed.origin)
}

func (c *Conn) hqrtTicketCount() int {
	if c.didResume {
		return c.config.HQRT.ResumptionTickets
	}
	return c.config.HQRT.FullTickets
}

// hqrtIssueTicket gives a ticket its label, extension and PSK (H3, H6, H7, H9,
// H14).
func (c *Conn) hqrtIssueTicket(ticket *newSessionTicketMsg, session *sessionState) error {
	s, bugs := &c.hqrt, &c.config.Bugs.HQRT
	if c.config.HQRT == nil {
		return nil
	}
	index := s.ticketsSoFar
	s.ticketsSoFar++
	label := c.hqrtNewLabel(c.config.time())
	session.hqrt = &hqrtSealedState{label, []byte(c.serverName)}
	if !c.config.HQRT.allowsEarlyData(label.origin) {
		ticket.maxEarlyDataSize = 0
	}

	if bugs.TicketNonce != nil {
		ticket.ticketNonce = bugs.TicketNonce
	}
	if bugs.ExpireFirstTicket && index == 0 {
		ticket.ticketLifetime = 0
	}

	var body []byte
	if s.mode != hqrtModeNone {
		extension := hqrtTicketExtension{
			hopsLeft:        label.hopsLeft,
			compactLifetime: uint32(max(label.deadline.Sub(c.config.time()), 0) / time.Second),
		}
		var ticketSecret []byte
		if group, isHybrid := hqrtGroups[s.group]; isHybrid && index < s.kemTickets {
			kem := group.newMLKEM()
			_, key := group.halves(s.clientShare, kem.encapsulationKeySize())
			var err error
			if extension.ciphertext, ticketSecret, err = kem.encap(c.config, key); err != nil {
				return err
			}
		}
		session.secret = c.hqrtTicketPSK(session.cipherSuite, ticket.ticketNonce, ticketSecret)
		if bugs.EditTicket != nil {
			bugs.EditTicket(index, &extension)
		}
		body = extension.marshal()
	}
	if bugs.EditTicketBody != nil {
		body = bugs.EditTicketBody(index, body)
	}
	if body != nil {
		ticket.hqrt = &hqrtExtension{body: body, duplicate: bugs.DuplicateInTicket}
	}
	return nil
}
