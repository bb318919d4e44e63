"""Tests that call the verbs themselves, through pyverbs.

pytest --rdma test_pyverbs.py
"""

import os

import pytest

from softverbs import Fabric

pytest.importorskip("pyverbs")

from pyverbs import enums
from pyverbs.addr import AHAttr
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

ACCESS = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE


def write(data: bytes) -> tuple[int, bytes]:
    """Makes one RDMA write. Returns its status, and what has arrived."""
    with Context(name=get_device_list()[0].name.decode()) as context:
        pd, cq = PD(context), CQ(context, 16)
        kind = QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())
        sender, receiver = QP(pd, kind), QP(pd, kind)
        for qp, peer in (sender, receiver), (receiver, sender):
            attributes = QPAttr()
            attributes.dest_qp_num, attributes.qp_access_flags = peer.qp_num, ACCESS
            attributes.ah_attr = AHAttr(dlid=context.query_port(1).lid, port_num=1)
            qp.to_rts(attributes)

        source, target = MR(pd, len(data), ACCESS), MR(pd, len(data), ACCESS)
        source.write(data, len(data))
        buffers = [SGE(source.buf, len(data), source.lkey)]
        request = SendWR(opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=buffers)
        request.set_wr_rdma(target.rkey, target.buf)
        sender.post_send(request)
        while not (completions := cq.poll()[1]):
            pass
        return completions[0].status, target.read(len(data), 0)


def test_a_write_arrives() -> None:
    data = os.urandom(4096)
    assert write(data) == (enums.IBV_WC_SUCCESS, data)


def test_a_failed_write_changes_nothing(rdma: Fabric) -> None:
    rdma.add_fault("error,op=write,status=RETRY_EXC_ERR")
    assert write(b"news") == (enums.IBV_WC_RETRY_EXC_ERR, bytes(4))


@pytest.mark.rdma(adapter="mlx5", strict=True)
def test_a_write_arrives_on_the_clusters_adapter() -> None:
    assert get_device_list()[0].name == b"mlx5_0"
    assert write(b"news") == (enums.IBV_WC_SUCCESS, b"news")
