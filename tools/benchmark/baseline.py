"""The speed baseline: a bare aiohttp loop that only sends requests and parses the JSON.

It has no retries, limits, grading or storage. It prints how many replies or events it parsed.
"""

import argparse
import asyncio
import json

import aiohttp


async def parse_replies(url: str, requests: int, concurrency: int, stream: bool) -> int:
    endpoint = f"{url}/chat/completions"
    pending = iter(range(requests))
    parsed = 0

    async def work(session: aiohttp.ClientSession) -> None:
        nonlocal parsed
        for index in pending:
            prompt = "Find the remainder. " * 15 + f"[[{index % 1000}]]"
            body = {"model": "mock", "stream": stream, "messages": [{"role": "user", "content": prompt}]}
            async with session.post(endpoint, json=body, raise_for_status=True) as response:
                if not stream:
                    await response.json()
                    parsed += 1
                    continue
                rest = b""
                async for chunk in response.content.iter_any():
                    *frames, rest = (rest + chunk).split(b"\n\n")
                    parsed += len([json.loads(frame[6:]) for frame in frames if frame != b"data: [DONE]"])

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session) for _ in range(concurrency)))
    return parsed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the mock provider's base URL")
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--concurrency", type=int, default=256)
    parser.add_argument("--stream", action=argparse.BooleanOptionalAction, default=False)
    print(asyncio.run(parse_replies(**vars(parser.parse_args()))))
