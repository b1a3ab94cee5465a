"""A distant origin: passes requests on to MinIO, each after a delay, and counts the HEADs.

It runs in the lab. It is for requests without a body.
"""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

PORT = 9101


async def serve(delay: float, counter: Path) -> None:
    heads = 0

    async def pass_requests(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal heads
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                heads += request.startswith(b"HEAD ")
                await asyncio.sleep(delay)
                writer.write(request)
        writer.close()

    async def pass_answers(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while block := await reader.read(1 << 16):
                writer.write(block)
                await writer.drain()
        writer.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_minio, to_minio = await asyncio.open_connection("hub", 9000)
        await asyncio.gather(pass_requests(reader, to_minio), pass_answers(from_minio, writer))
        counter.write_text(str(heads))

    server = await asyncio.start_server(relay, "hub", PORT)
    counter.write_text("0")
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1]), Path(sys.argv[2])))
