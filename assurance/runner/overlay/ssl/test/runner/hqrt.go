// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

// This is a second implementation of HQRT, rules H1 to H14. It is written from
// docs/protocol.md alone, and is worth something only while that stays so: when
// it disagrees with libssl, consult the specification and not the C++.

package runner

import (
	"fmt"
	"time"
)

// HQRTPolicy says which peers and tickets a side accepts (H8).
type HQRTPolicy int

const (
	HQRTPrefer HQRTPolicy = iota
	HQRTOff
	HQRTRequirePQ
	HQRTRequire
)

func (p HQRTPolicy) String() string {
	return [...]string{"prefer", "off", "require-pq", "require"}[p]
}

// hqrtMode has the values of the wire (H2).
type hqrtMode uint8

const (
	hqrtModeNone hqrtMode = iota
	hqrtModeKEM
	hqrtModeInherit
)

func (m hqrtMode) String() string {
	return [...]string{"none", "kem", "inherit"}[m]
}

// hqrtOrigin says what kind of connection issued a ticket (H7).
type hqrtOrigin uint8

const (
	hqrtOriginClassical hqrtOrigin = iota
	hqrtOriginPQ
	hqrtOriginHQRT
)

func (o hqrtOrigin) String() string {
	return [...]string{"classical", "pq", "hqrt"}[o]
}

const (
	hqrtMaxKEMTickets  = 4
	hqrtKEMKeyLifetime = 10 * time.Second
)

// HQRTConfig holds the settings of one side.
type HQRTConfig struct {
	Policy HQRTPolicy
	// MaxHops and MaxLifetime bound the inheritance of one KEM exchange (H14).
	MaxHops     uint16
	MaxLifetime time.Duration
	// A server sends FullTickets or ResumptionTickets tickets. In mode kem, up
	// to KEMTickets of them have a ciphertext (H3).
	FullTickets, ResumptionTickets, KEMTickets int
	// ClassicalEarlyData turns H9 off.
	ClassicalEarlyData bool
	// RefuseClassical is a client's memory of a downgrade (H13).
	RefuseClassical bool
	// GREASE adds a GREASE group, its share and GREASE ECH to a client's hello.
	GREASE bool
	// Trace, if not nil, is given each random input and each secret of H6.
	Trace func(name string, value []byte)
}

func defaultHQRTConfig() *HQRTConfig {
	return &HQRTConfig{
		MaxHops:           32,
		MaxLifetime:       8 * time.Hour,
		FullTickets:       2,
		ResumptionTickets: 1,
		KEMTickets:        2,
	}
}

func (h *HQRTConfig) trace(name string, value []byte) {
	if h != nil && h.Trace != nil {
		h.Trace(name, value)
	}
}

// resumes is the last column of H8's table.
func (h *HQRTConfig) resumes(origin hqrtOrigin) bool {
	switch origin {
	case hqrtOriginClassical:
		return !h.RefuseClassical && (h.Policy == HQRTOff || h.Policy == HQRTPrefer)
	case hqrtOriginPQ:
		return h.Policy != HQRTRequire
	default:
		return h.Policy != HQRTOff
	}
}

// allowsEarlyData is H9.
func (h *HQRTConfig) allowsEarlyData(origin hqrtOrigin) bool {
	return origin != hqrtOriginClassical || h.ClassicalEarlyData
}

// hqrtLabel is what either side keeps with a ticket (H7).
type hqrtLabel struct {
	origin    hqrtOrigin
	rootGroup CurveID
	hopsLeft  uint16
	deadline  time.Time
}

// hqrtState is the part of a Conn that belongs to HQRT.
type hqrtState struct {
	// offered is whether the first ClientHello had the extension.
	offered bool
	// compact and guarded are a client's memory of its first hello. It is
	// guarded if H13 applies to it.
	compact, guarded bool

	mode  hqrtMode
	group CurveID
	// resumed is the label of the ticket that the handshake used, if any.
	resumed *hqrtLabel

	// kemTickets is the number announced, and ticketsSoFar counts all.
	kemTickets, ticketsSoFar int
	// clientShare holds a server's ek_C.
	clientShare []byte
	// kemKey is a client's dk_C, or nil once erased.
	kemKey *hqrtMLKEM
	// handshakeTime is when a client sent its Finished.
	handshakeTime time.Time
}

func (s *hqrtState) isClassical() bool {
	return s.mode != hqrtModeInherit && !hqrtIsPQ(s.group)
}

func (c *Conn) hqrtAbort(a alert, rule, reason string) error {
	c.sendAlert(a)
	return fmt.Errorf("hqrt: %s: %s", rule, reason)
}

// hqrtApplyPolicy is the middle of H8's table. Below TLS 1.3 no group is set,
// which makes the peer classical.
func (c *Conn) hqrtApplyPolicy() error {
	config := c.config.HQRT
	if config.Policy == HQRTRequire && c.hqrt.mode == hqrtModeNone {
		return c.hqrtAbort(alertMissingExtension, "H8", "the peer lacks HQRT")
	}
	if (config.Policy == HQRTRequirePQ || config.RefuseClassical) && c.hqrt.isClassical() {
		return c.hqrtAbort(alertInsufficientSecurity, "H8", "the peer is classical")
	}
	return nil
}

// hqrtNewLabel is this side's own label for a ticket of this connection (H7,
// H14). now is the time of the handshake, so a late ticket renews nothing.
func (c *Conn) hqrtNewLabel(now time.Time) hqrtLabel {
	config, s := c.config.HQRT, &c.hqrt
	latest := now.Add(config.MaxLifetime)
	switch {
	case s.mode == hqrtModeKEM:
		return hqrtLabel{hqrtOriginHQRT, s.group, config.MaxHops, latest}
	case s.mode == hqrtModeInherit && s.resumed != nil:
		// Only a bug inherits with no hop left. Then stay at zero.
		hops := max(min(s.resumed.hopsLeft, config.MaxHops), 1) - 1
		return hqrtLabel{hqrtOriginHQRT, s.resumed.rootGroup, hops, earlier(s.resumed.deadline, latest)}
	case hqrtIsPQ(s.group) && (s.resumed == nil || s.resumed.origin != hqrtOriginClassical):
		return hqrtLabel{origin: hqrtOriginPQ, rootGroup: s.group}
	default:
		return hqrtLabel{}
	}
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
