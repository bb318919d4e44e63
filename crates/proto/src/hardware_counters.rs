//! The files in a port's `hw_counters`, by the names that Linux's drivers give them.
//!
//! Each shows the sum of its statistics. One with none counts what cannot happen here, such as
//! congestion. A driver's counter is left out if its event can happen but is not counted.

use crate::profile::Profile;
use crate::statistics::Class::{self, Atomic, Read, Send, Write};
use crate::statistics::Statistic::{self, *};
use crate::statistics::Way::{Rx, Tx};
use crate::work::Status::*;

pub type HardwareCounter = (&'static str, &'static [Statistic]);

/// By the kernel's PCI driver. softverbs' own adapter has the names that most people know.
const DRIVERS: [(&str, &[HardwareCounter]); 10] = [
    ("", MLX5),
    ("mlx5_core", MLX5),
    ("mlx4_core", MLX4),
    ("bnxt_en", BNXT_RE),
    ("efa", EFA),
    ("erdma", ERDMA),
    ("hfi1", HFI1),
    ("hns3", HNS),
    ("ice", IRDMA),
    ("mana", MANA),
];

/// In the driver's order. Empty if it has no such directory.
pub fn hardware_counters(profile: &Profile) -> &'static [HardwareCounter] {
    DRIVERS.iter().find(|it| it.0 == profile.identity.kernel_driver).map_or(&[], |it| it.1)
}

/// Whether any driver has a counter of this name.
pub fn is_hardware_counter(name: &[u8]) -> bool {
    DRIVERS[1..].iter().flat_map(|it| it.1).any(|counter| counter.0.as_bytes() == name)
}

/// Whether the driver has a performance agent, and so a `counters` directory, on Ethernet too.
pub fn has_port_counters_on_ethernet(profile: &Profile) -> bool {
    matches!(profile.identity.kernel_driver, "" | "mlx5_core" | "mlx4_core")
}

const fn sent(class: Class) -> Statistic {
    Requests(Tx, class)
}

const fn served(class: Class) -> Statistic {
    Requests(Rx, class)
}

const MLX5: &[HardwareCounter] = &[
    ("rx_write_requests", &[served(Write)]),
    ("rx_read_requests", &[served(Read)]),
    ("rx_atomic_requests", &[served(Atomic)]),
    ("out_of_buffer", &[NoReceive]),
    ("out_of_sequence", &[OutOfSequence]),
    ("duplicate_request", &[Duplicates]),
    ("rnr_nak_retry_err", &[RnrNaks]),
    ("packet_seq_err", &[SequenceNaks]),
    ("local_ack_timeout_err", &[Timeouts]),
    ("resp_local_length_error", &[ReceiveError(LocalLengthError)]),
    ("resp_cqe_error", &[ReceiveErrors]),
    ("req_cqe_error", &[SendErrors]),
    ("req_remote_invalid_request", &[SendError(RemoteInvalidRequest)]),
    ("req_remote_access_errors", &[SendError(RemoteAccessError)]),
    ("resp_remote_access_errors", &[Refused(RemoteAccessError)]),
    ("resp_cqe_flush_error", &[ReceiveError(Flushed)]),
    ("req_cqe_flush_error", &[SendError(Flushed)]),
    ("req_transport_retries_exceeded", &[SendError(RetryExceeded)]),
    ("req_rnr_retries_exceeded", &[SendError(RnrRetryExceeded)]),
    ("roce_adp_retrans", &[]),
    ("roce_adp_retrans_to", &[]),
    ("roce_slow_restart", &[]),
    ("roce_slow_restart_cnps", &[]),
    ("roce_slow_restart_trans", &[]),
    ("rp_cnp_ignored", &[]),
    ("rp_cnp_handled", &[]),
    ("np_ecn_marked_roce_packets", &[]),
    ("np_cnp_sent", &[]),
];

const MLX4: &[HardwareCounter] = &[
    ("rq_num_lle", &[ReceiveError(LocalLengthError)]),
    ("sq_num_lle", &[SendError(LocalLengthError)]),
    ("rq_num_lqpoe", &[ReceiveError(LocalOperationError)]),
    ("sq_num_lqpoe", &[SendError(LocalOperationError)]),
    ("rq_num_lpe", &[ReceiveError(LocalProtectionError)]),
    ("sq_num_lpe", &[SendError(LocalProtectionError)]),
    ("rq_num_wrfe", &[ReceiveError(Flushed)]),
    ("sq_num_wrfe", &[SendError(Flushed)]),
    ("sq_num_mwbe", &[SendError(BindError)]),
    ("sq_num_bre", &[SendError(BadResponse)]),
    ("sq_num_rire", &[SendError(RemoteInvalidRequest)]),
    ("rq_num_rire", &[Refused(RemoteInvalidRequest)]),
    ("sq_num_rae", &[SendError(RemoteAccessError)]),
    ("rq_num_rae", &[Refused(RemoteAccessError)]),
    ("sq_num_roe", &[SendError(RemoteOperationError)]),
    ("sq_num_tree", &[SendError(RetryExceeded)]),
    ("sq_num_rree", &[SendError(RnrRetryExceeded)]),
    ("rq_num_rnr", &[NoReceive]),
    ("sq_num_rnr", &[RnrNaks]),
    ("rq_num_oos", &[OutOfSequence]),
    ("sq_num_oos", &[SequenceNaks]),
    ("rq_num_dup", &[Duplicates]),
    ("sq_num_to", &[Timeouts]),
];

const BNXT_RE: &[HardwareCounter] = &[
    ("rx_pkts", &[Packets(Rx)]),
    ("rx_bytes", &[Bytes(Rx)]),
    ("tx_pkts", &[Packets(Tx)]),
    ("tx_bytes", &[Bytes(Tx)]),
    ("rx_roce_discards", &[Dropped]),
    ("to_retransmits", &[Timeouts]),
    ("seq_err_naks_rcvd", &[SequenceNaks]),
    ("max_retry_exceeded", &[SendError(RetryExceeded), SendError(RnrRetryExceeded)]),
    ("rnr_naks_rcvd", &[RnrNaks]),
    ("bad_resp_err", &[SendError(BadResponse)]),
    ("local_qp_op_err", &[SendError(LocalOperationError)]),
    ("local_protection_err", &[SendError(LocalProtectionError)]),
    ("mem_mgmt_op_err", &[SendError(BindError)]),
    ("remote_invalid_req_err", &[SendError(RemoteInvalidRequest)]),
    ("remote_access_err", &[SendError(RemoteAccessError)]),
    ("remote_op_err", &[SendError(RemoteOperationError)]),
    ("dup_req", &[Duplicates]),
    ("res_exceeds_wqe", &[ReceiveError(LocalLengthError)]),
    ("res_tx_pci_err", &[]),
    ("res_rx_pci_err", &[]),
    ("oos_drop_count", &[OutOfSequence]),
    ("tx_atomic_req", &[sent(Atomic)]),
    ("tx_read_req", &[sent(Read)]),
    ("tx_write_req", &[sent(Write)]),
    ("tx_send_req", &[sent(Send)]),
    ("rx_atomic_req", &[served(Atomic)]),
    ("rx_read_req", &[served(Read)]),
    ("rx_write_req", &[served(Write)]),
    ("rx_send_req", &[served(Send)]),
    ("rx_out_of_buffer", &[NoReceive]),
];

const EFA: &[HardwareCounter] = &[
    ("tx_bytes", &[Bytes(Tx)]),
    ("tx_pkts", &[Packets(Tx)]),
    ("rx_bytes", &[Bytes(Rx)]),
    ("rx_pkts", &[Packets(Rx)]),
    ("rx_drops", &[NoReceive, Dropped]),
    ("send_bytes", &[Payload(Tx, Send)]),
    ("send_wrs", &[sent(Send)]),
    ("recv_bytes", &[Payload(Rx, Send)]),
    ("recv_wrs", &[served(Send)]),
    ("rdma_read_wrs", &[sent(Read)]),
    ("rdma_read_bytes", &[Payload(Tx, Read)]),
    ("rdma_read_resp_bytes", &[Payload(Rx, Read)]),
    ("rdma_write_wrs", &[sent(Write)]),
    ("rdma_write_bytes", &[Payload(Tx, Write)]),
    ("rdma_write_recv_bytes", &[Payload(Rx, Write)]),
];

const ERDMA: &[HardwareCounter] = &[
    ("hw_tx_reqs_cnt", &[sent(Send), sent(Write), sent(Read), sent(Atomic)]),
    ("hw_tx_packets_cnt", &[Packets(Tx)]),
    ("hw_tx_bytes_cnt", &[Bytes(Tx)]),
    ("hw_disable_drop_cnt", &[]),
    ("hw_bps_limit_drop_cnt", &[]),
    ("hw_pps_limit_drop_cnt", &[]),
    ("hw_rx_packets_cnt", &[Packets(Rx)]),
    ("hw_rx_bytes_cnt", &[Bytes(Rx)]),
    ("hw_rx_disable_drop_cnt", &[]),
    ("hw_rx_bps_limit_drop_cnt", &[]),
    ("hw_rx_pps_limit_drop_cnt", &[]),
];

const HFI1: &[HardwareCounter] = &[
    ("TxPkt", &[Packets(Tx)]),
    ("RxPkt", &[Packets(Rx)]),
    ("RcResend", &[RnrNaks, SequenceNaks, Timeouts]),
    ("RnrNak", &[RnrNaks]),
    (
        "OtherNak",
        &[
            SendError(RemoteInvalidRequest),
            SendError(RemoteAccessError),
            SendError(RemoteOperationError),
        ],
    ),
    ("RcTimeOut", &[Timeouts]),
    ("PktDrop", &[Dropped]),
    ("DmaWait", &[]),
    ("RcSeqNak", &[OutOfSequence]),
    // The driver spells it so.
    ("RcDupRew", &[Duplicates]),
    ("SeqNak", &[SequenceNaks]),
];

const HNS: &[HardwareCounter] = &[
    ("rx_pkt", &[Packets(Rx)]),
    ("rx_err_pkt", &[Dropped]),
    ("rx_cnp_pkt", &[]),
    ("tx_pkt", &[Packets(Tx)]),
    ("tx_cnp_pkt", &[]),
    ("trp_get_mpt_err_pkt", &[Refused(RemoteAccessError)]),
];

const IRDMA: &[HardwareCounter] = &[
    ("cnpHandled", &[]),
    ("cnpIgnored", &[]),
    ("cnpSent", &[]),
    ("ip4InOctets", &[Bytes(Rx)]),
    ("ip4InPkts", &[Packets(Rx)]),
    ("ip4InMcastPkts", &[MulticastPackets(Rx)]),
    ("ip4OutOctets", &[Bytes(Tx)]),
    ("ip4OutPkts", &[Packets(Tx)]),
    ("ip4OutMcastPkts", &[MulticastPackets(Tx)]),
    ("iwInRdmaReads", &[served(Read)]),
    ("iwInRdmaSends", &[served(Send)]),
    ("iwInRdmaWrites", &[served(Write)]),
    ("iwOutRdmaReads", &[sent(Read)]),
    ("iwOutRdmaSends", &[sent(Send)]),
    ("iwOutRdmaWrites", &[sent(Write)]),
    ("RxUDP", &[Packets(Rx)]),
    ("TxUDP", &[Packets(Tx)]),
];

const MANA: &[HardwareCounter] = &[
    ("requester_timeout", &[Timeouts]),
    ("requester_oos_nak", &[SequenceNaks]),
    ("requester_rnr_nak", &[RnrNaks]),
    ("responder_rnr_nak", &[NoReceive]),
    ("responder_oos", &[OutOfSequence]),
    ("responder_dup_request", &[Duplicates]),
    ("nak_inv_req", &[SendError(RemoteInvalidRequest)]),
    ("nak_access_error", &[SendError(RemoteAccessError)]),
    ("nak_opp_error", &[SendError(RemoteOperationError)]),
    ("responder_local_len_error", &[ReceiveError(LocalLengthError)]),
    ("requestor_local_prot_error", &[SendError(LocalProtectionError)]),
    ("responder_rem_access_error", &[Refused(RemoteAccessError)]),
    ("general_hw_error", &[]),
    ("requester_rnr_nak_retries_exceeded", &[SendError(RnrRetryExceeded)]),
    ("requester_retries_exceeded", &[SendError(RetryExceeded)]),
    ("received_cnps", &[]),
    ("tx_bytes", &[Bytes(Tx)]),
    ("rx_bytes", &[Bytes(Rx)]),
    ("rx_send_requests", &[served(Send)]),
    ("rx_write_requests", &[served(Write)]),
    ("rx_read_requests", &[served(Read)]),
    ("tx_packets", &[Packets(Tx)]),
    ("rx_packets", &[Packets(Rx)]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_that_have_names_have_places_of_their_own() {
        let named = || DRIVERS.iter().flat_map(|it| it.1).flat_map(|counter| counter.1);
        for one in named() {
            assert!(one.index() < Statistic::COUNT);
            assert!(named().all(|other| other == one || other.index() != one.index()), "{one:?}");
        }
    }
}
