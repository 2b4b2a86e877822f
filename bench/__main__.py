from bench import preload

if __name__ == "__main__":
    preload.onednn()

    from bench.command import main

    main()
