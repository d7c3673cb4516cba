"""Puts a server on loopback further away: relay.py PORT MILLISECONDS

It prints its own port. What a client sends arrives that much later, at any bandwidth. For each line on its input, it
prints what has passed since the last: the requests, the most that were in flight, and the bytes of the answers.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Tally:
    requests: int = 0
    most_in_flight: int = 0
    answered_bytes: int = 0
    waiting: set[asyncio.StreamReader] = field(default_factory=set)

    def sent(self, client: asyncio.StreamReader) -> None:
        self.requests += client not in self.waiting
        self.waiting.add(client)
        self.most_in_flight = max(self.most_in_flight, len(self.waiting))

    def answered(self, client: asyncio.StreamReader, size: int) -> None:
        self.waiting.discard(client)
        self.answered_bytes += size

    def tell(self) -> None:
        if not sys.stdin.readline():
            raise SystemExit
        print(self.requests, self.most_in_flight, self.answered_bytes, flush=True)
        self.requests = self.most_in_flight = self.answered_bytes = 0
        self.waiting.clear()


async def pass_on(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float, count: Callable[[int], None]
) -> None:
    clock = asyncio.get_running_loop().time
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while (packet := await under_way.get())[1]:
                await asyncio.sleep(packet[0] - clock())
                writer.write(packet[1])
                await writer.drain()

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(2**20):
            count(len(data))
            under_way.put_nowait((clock() + seconds, data))
    under_way.put_nowait((0, b""))
    await delivery


async def serve(port: int, seconds: float) -> None:
    tally = Tally()

    async def connect(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        await asyncio.gather(
            pass_on(client, to_server, seconds, lambda _: tally.sent(client)),
            pass_on(from_server, to_client, 0, lambda size: tally.answered(client, size)),
        )

    server = await asyncio.start_server(connect, "127.0.0.1", 0, limit=2**20, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    asyncio.get_running_loop().add_reader(sys.stdin, tally.tell)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2]) / 1000))
