// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"slices"
	"time"

	"boringssl.googlesource.com/boringssl.git/ssl/test/runner/hpke"
)

const greaseCurve CurveID = 0x3a3a

// hqrtPlanHello decides what the hello looks like (H2, H9, H10), by giving the
// connection a Config of its own. It returns the session to offer, if any.
func (c *Conn) hqrtPlanHello(session *ClientSessionState) *ClientSessionState {
	if c.config.HQRT == nil {
		return session
	}
	c.config = new(*c.config)
	config, bugs, s := c.config, &c.config.Bugs.HQRT, &c.hqrt

	hybrids := slices.DeleteFunc(slices.Clone(config.curvePreferences()), func(id CurveID) bool {
		return !isHQRTGroup(id)
	})
	s.offered = bugs.AlwaysOffer ||
		config.maxVersion() >= VersionTLS13 && len(hybrids) > 0 && config.HQRT.Policy != HQRTOff

	if session != nil && !bugs.OfferAnyTicket && !c.hqrtMayOffer(session) {
		session = nil
	}
	var label hqrtLabel
	if session != nil {
		label = session.hqrt
		session.hqrtOffered = true
	}

	s.compact = bugs.AlwaysCompact ||
		label.origin == hqrtOriginHQRT &&
			min(label.hopsLeft, config.HQRT.MaxHops) > 0 &&
			label.deadline.Sub(config.time()) >= time.Second &&
			config.ClientECHConfig == nil
	switch {
	case bugs.KeepGroupsAndShares:
		s.compact = s.compact && slices.Equal(config.DefaultCurves, []CurveID{CurveX25519})
	case s.compact:
		config.CurvePreferences = append(hybrids, CurveX25519)
		config.DefaultCurves = []CurveID{CurveX25519}
	case label.origin != hqrtOriginClassical:
		config.DefaultCurves = []CurveID{label.rootGroup}
	}

	if session == nil || !config.HQRT.allowsEarlyData(label.origin) {
		config.Bugs.SendEarlyData = nil
	}
	s.guarded = s.compact || config.Bugs.SendEarlyData != nil && label.origin != hqrtOriginClassical
	return session
}

func (c *Conn) hqrtMayOffer(session *ClientSessionState) bool {
	label := session.hqrt
	return !session.hqrtOffered &&
		c.config.HQRT.resumes(label.origin) &&
		(label.origin == hqrtOriginClassical || slices.Contains(c.config.curvePreferences(), label.rootGroup))
}

// hqrtFinishHello adds the extension to either hello of ECH, or to the only one.
func (c *Conn) hqrtFinishHello(hello *clientHelloMsg, isInner, isOuter bool) {
	if c.config.HQRT == nil {
		return
	}
	bugs := &c.config.Bugs.HQRT
	if c.hqrt.offered && !(isInner && bugs.OmitFromInnerHello) && !(isOuter && bugs.OmitFromOuterHello) {
		hello.hqrt = &hqrtExtension{body: bugs.ClientHelloBody}
	}
	if isInner {
		// Upstream's client puts TLS 1.2's extensions here, and its server refuses them.
		hello.supportedPoints, hello.secureRenegotiation = nil, nil
		hello.nextProtoNeg, hello.ticketSupported, hello.extendedMasterSecret = false, false, false
	}
	if c.config.HQRT.GREASE && !isInner && !isOuter {
		hello.supportedCurves = slices.Concat([]CurveID{greaseCurve}, hello.supportedCurves)
		hello.keyShares = slices.Concat([]keyShareEntry{{greaseCurve, []byte{0}}}, hello.keyShares)
		hello.echOuter = &echClientOuter{
			kdfID:   hpke.HKDFSHA256,
			aeadID:  hpke.AES128GCM,
			enc:     hello.random,
			payload: slices.Repeat(hello.random, 4),
		}
	}
}

// hqrtAnswerRetry checks a HelloRetryRequest, and updates the hello for it.
func (c *Conn) hqrtAnswerRetry(retry *helloRetryRequestMsg, hello *clientHelloMsg) error {
	if c.config.Bugs.HQRT.ToggleOfferAfterRetry {
		if hello.hqrt == nil {
			hello.hqrt = new(hqrtExtension)
		} else {
			hello.hqrt = nil
		}
	}
	// Upstream leaves its mock transport at the level of the early data.
	if quic := c.config.Bugs.MockQUICTransport; quic != nil && c.config.HQRT != nil {
		quic.writeLevel, quic.writeSecret, quic.writeCipherSuite = encryptionInitial, nil, 0
	}
	return c.hqrtRefuseMisplaced(retry.hqrt)
}

func (c *Conn) hqrtRefuseMisplaced(extension *hqrtExtension) error {
	if extension != nil {
		return c.hqrtAbort(alertUnsupportedExtension, "H4", "the extension is misplaced or unsolicited")
	}
	return nil
}

// hqrtCheckServerHello applies H4, H12, H13 and H8, in that order. It serves
// TLS 1.2 too, where the peer is classical.
func (hs *clientHandshakeState) hqrtCheckServerHello(resumed bool) error {
	c, s, hello := hs.c, &hs.c.hqrt, hs.serverHello
	if !s.offered {
		if err := c.hqrtRefuseMisplaced(hello.hqrt); err != nil {
			return err
		}
	}
	if c.config.HQRT == nil {
		return nil
	}

	if hello.hqrt != nil {
		body := hello.hqrt.body
		if len(body) != 2 {
			return c.hqrtAbort(alertDecodeError, "H4", "the body has the wrong length")
		}
		mode, count := hqrtMode(body[0]), int(body[1])
		if !(mode == hqrtModeKEM && count <= hqrtMaxKEMTickets || mode == hqrtModeInherit && count == 0) {
			return c.hqrtAbort(alertIllegalParameter, "H4", "the mode or kem_tickets is out of range")
		}
		s.mode, s.kemTickets = mode, count
	}

	s.group = hello.keyShare.group
	if resumed {
		s.resumed = &hs.session.hqrt
	}
	resumedHQRT := resumed && s.resumed.origin == hqrtOriginHQRT
	switch {
	case s.mode == hqrtModeKEM && !isHQRTGroup(s.group):
		return c.hqrtAbort(alertIllegalParameter, "H12", "mode kem without an HQRT group")
	case s.mode == hqrtModeKEM && resumed && s.resumed.origin == hqrtOriginClassical:
		return c.hqrtAbort(alertIllegalParameter, "H11", "mode kem on a classical ticket")
	case s.mode == hqrtModeInherit && !(s.compact && resumedHQRT && s.group == CurveX25519):
		return c.hqrtAbort(alertIllegalParameter, "H12", "there is nothing to inherit")
	case s.mode == hqrtModeNone && resumedHQRT:
		return c.hqrtAbort(alertMissingExtension, "H12", "an hqrt ticket was resumed without the extension")
	case s.guarded && !resumed && s.isClassical():
		return c.hqrtAbort(alertInsufficientSecurity, "H13", "downgrade to a classical handshake")
	}

	if hybrid, ok := hs.keyShares[s.group].(*hqrtHybrid); ok && s.kemTickets > 0 {
		s.kemKey = hybrid.mlkem
	}
	return c.hqrtApplyPolicy()
}

// hqrtEndHandshake starts the clocks of H5 and H14.
func (c *Conn) hqrtEndHandshake() {
	if c.config.HQRT != nil {
		c.hqrt.handshakeTime = c.config.time()
	}
}

// hqrtAcceptTicket checks a ticket (H3, H4), and gives its session a label and
// a PSK (H6, H7, H14). It reports whether the session is to be kept (H5).
func (c *Conn) hqrtAcceptTicket(ticket *newSessionTicketMsg, session *ClientSessionState) (bool, error) {
	s := &c.hqrt
	if c.config.HQRT == nil {
		return true, nil
	}
	session.hqrt = c.hqrtNewLabel(s.handshakeTime)
	if s.mode == hqrtModeNone {
		return true, nil
	}

	if ticket.hqrt == nil {
		return false, c.hqrtAbort(alertMissingExtension, "H4", "a ticket lacks the extension")
	}
	var extension hqrtTicketExtension
	if !extension.unmarshal(ticket.hqrt.body) {
		return false, c.hqrtAbort(alertDecodeError, "H4", "a ticket's extension is malformed")
	}
	s.ticketsSoFar++
	dueSize := 0
	if s.ticketsSoFar <= s.kemTickets {
		dueSize = hqrtGroups[s.group].newMLKEM().ciphertextSize()
	}
	if len(extension.ciphertext) != dueSize {
		return false, c.hqrtAbort(alertIllegalParameter, "H4", "a ticket's ciphertext has the wrong size")
	}

	now := c.config.time()
	var ticketSecret []byte
	if dueSize > 0 {
		if now.Sub(s.handshakeTime) >= hqrtKEMKeyLifetime {
			s.kemKey = nil
		}
		if s.kemKey == nil {
			return false, nil
		}
		var err error
		if ticketSecret, err = s.kemKey.decap(c.config, extension.ciphertext); err != nil {
			return false, err
		}
		if s.ticketsSoFar == s.kemTickets {
			s.kemKey = nil
		}
	}
	session.secret = c.hqrtTicketPSK(session.cipherSuite, ticket.ticketNonce, ticketSecret)

	label := &session.hqrt
	label.hopsLeft = min(label.hopsLeft, extension.hopsLeft)
	label.deadline = earlier(label.deadline, now.Add(time.Duration(extension.compactLifetime)*time.Second))
	return true, nil
}
