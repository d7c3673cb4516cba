"""Puts a server on loopback further away: relay.py PORT MILLISECONDS

It prints its own port. What a client sends arrives that much later, at any bandwidth.
"""

import asyncio
import contextlib
import sys


async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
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
            under_way.put_nowait((clock() + seconds, data))
    under_way.put_nowait((0, b""))
    await delivery


async def serve(port: int, seconds: float) -> None:
    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        await asyncio.gather(pass_on(from_client, to_server, seconds), pass_on(from_server, to_client, 0))

    server = await asyncio.start_server(connect, "127.0.0.1", 0, limit=2**20, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2]) / 1000))
