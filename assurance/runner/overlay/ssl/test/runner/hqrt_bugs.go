// Copyright 2026 The quic-hqrt Authors
// SPDX-License-Identifier: Apache-2.0

package runner

// HQRTBugs has a switch for each way in which the runner can break a rule. To
// break H8, H9 or H14 with a lax setting, a case changes HQRTConfig instead.
type HQRTBugs struct {
	// Either side.

	// EditKEMShare changes the ML-KEM half of the share that is sent, and
	// EditECDHShare the classical half (H1).
	EditKEMShare, EditECDHShare func([]byte) []byte
	// SwapSharedSecrets puts ss_q before ss_c (H6).
	SwapSharedSecrets bool
	// SkipHIKM uses the key schedule of RFC 8446 in mode kem (H6).
	SkipHIKM bool
	// HIKMWithoutRandom leaves ClientHello.random out of the salt (H6).
	HIKMWithoutRandom bool
	// HIKMWhenInheriting passes the X25519 secret of mode inherit through
	// equation 9 (H6).
	HIKMWhenInheriting bool
	// OmitTicketSecret leaves ss_T out of the HRMS (H6).
	OmitTicketSecret bool
	// SkipHRMS derives each PSK as RFC 8446 does (H6).
	SkipHRMS bool

	// A client.

	// ClientHelloBody is sent in place of the empty body (H2).
	ClientHelloBody []byte
	// AlwaysOffer sends the extension without TLS 1.3 or an HQRT group (H2).
	AlwaysOffer bool
	// ToggleOfferAfterRetry drops the extension from the second ClientHello, or
	// adds it there (H2).
	ToggleOfferAfterRetry bool
	// OmitFromInnerHello and OmitFromOuterHello leave the extension out of one
	// hello of ECH (H2).
	OmitFromInnerHello, OmitFromOuterHello bool
	// OfferAnyTicket offers a ticket whatever its origin and root group, even
	// in a hello without the extension, and even twice (H8, H10, H14).
	OfferAnyTicket bool
	// AlwaysCompact sends a compact hello whatever the ticket (H10).
	AlwaysCompact bool
	// KeepGroupsAndShares sends the configured groups and shares whatever the
	// ticket (H10).
	KeepGroupsAndShares bool

	// A server.

	// Choose replaces the choice of H11, and the policy is not applied (H8,
	// H11, H12, H13).
	Choose *hqrtChoice
	// ServerHelloBody is sent in place of the true body, even on a connection
	// that has none (H2, H4).
	ServerHelloBody []byte
	// DuplicateInServerHello and DuplicateInTicket send the extension twice.
	DuplicateInServerHello, DuplicateInTicket bool
	// SendInRetryRequest, SendInEncryptedExtensions and SendInTLS12ServerHello
	// misplace the extension (H4).
	SendInRetryRequest, SendInEncryptedExtensions, SendInTLS12ServerHello bool
	// AnnounceKEMTickets is announced in place of the true number (H3).
	AnnounceKEMTickets *uint8
	// TicketNonce is the nonce of every ticket (H6).
	TicketNonce []byte
	// ExpireFirstTicket gives the first ticket a lifetime of zero (H3).
	ExpireFirstTicket bool
	// EditTicket changes the extension of the ticket with this index, counted
	// from zero, after the server has labelled it (H3, H4, H14).
	EditTicket func(index int, extension *hqrtTicketExtension)
	// EditTicketBody changes the encoded extension, where nil stands for none.
	// It is called on connections without HQRT too (H3, H4).
	EditTicketBody func(index int, body []byte) []byte
}
