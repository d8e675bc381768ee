"""What every folder uses: errors, digests, fixed limits, scrubbing and safe writes."""
