// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

import (
	"time"

	"golang.org/x/crypto/cryptobyte"
)

const extensionHQRT uint16 = 0xffab

// hqrtExtension is the extension as a message holds it. The body stays encoded,
// because its faults have alerts of their own (H4).
type hqrtExtension struct {
	body      []byte
	duplicate bool
}

// marshal writes nothing if e is nil.
func (e *hqrtExtension) marshal(extensions *cryptobyte.Builder) {
	if e == nil {
		return
	}
	extensions.AddUint16(extensionHQRT)
	addUint16LengthPrefixedBytes(extensions, e.body)
	if e.duplicate {
		(&hqrtExtension{body: e.body}).marshal(extensions)
	}
}

// hqrtTicketExtension is the body in NewSessionTicket (H2).
type hqrtTicketExtension struct {
	hopsLeft        uint16
	compactLifetime uint32
	ciphertext      []byte
}

func (e *hqrtTicketExtension) marshal() []byte {
	body := cryptobyte.NewBuilder(nil)
	body.AddUint16(e.hopsLeft)
	body.AddUint32(e.compactLifetime)
	addUint16LengthPrefixedBytes(body, e.ciphertext)
	return body.BytesOrPanic()
}

func (e *hqrtTicketExtension) unmarshal(body cryptobyte.String) bool {
	return body.ReadUint16(&e.hopsLeft) &&
		body.ReadUint32(&e.compactLifetime) &&
		readUint16LengthPrefixedBytes(&body, &e.ciphertext) &&
		body.Empty()
}

// hqrtSealedState is what a server adds to its ticket. H15 leaves the layout to
// each implementation.
type hqrtSealedState struct {
	hqrtLabel
	serverName []byte
}

// marshal writes nothing if s is nil, so that other tickets keep their size.
func (s *hqrtSealedState) marshal(ticket *cryptobyte.Builder) {
	if s == nil {
		return
	}
	ticket.AddUint8(uint8(s.origin))
	ticket.AddUint16(uint16(s.rootGroup))
	ticket.AddUint16(s.hopsLeft)
	ticket.AddUint64(uint64(max(s.deadline.Unix(), 0)))
	addUint8LengthPrefixedBytes(ticket, s.serverName)
}

func readHQRTSealedState(ticket *cryptobyte.String, out **hqrtSealedState) bool {
	if ticket.Empty() {
		return true
	}
	s := new(hqrtSealedState)
	var deadline uint64
	if !ticket.ReadUint8((*uint8)(&s.origin)) ||
		!ticket.ReadUint16((*uint16)(&s.rootGroup)) ||
		!ticket.ReadUint16(&s.hopsLeft) ||
		!ticket.ReadUint64(&deadline) ||
		!readUint8LengthPrefixedBytes(ticket, &s.serverName) {
		return false
	}
	s.deadline = time.Unix(int64(deadline), 0)
	*out = s
	return true
}
